"""The front end on a real local cluster of worker processes."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from helpers import FIXTURES

import voxbayes as vb
from voxbayes.compute.cluster import sum_shards
from voxbayes.core.work import Work

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=3, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.fixture(scope="module")
def many(utterances):
    return vb.Utterances.concat(
        [utterances.with_facts(utterances.facts.assign(id=utterances.ids + f"-{k}")) for k in range(9)]
    )


def train(utterances, folder):
    stats = vb.UBM(32).fit(utterances).transform(utterances, work=Work(folder))
    extractor = vb.IVectorExtractor(30, iterations=3).fit(stats)
    return np.vstack([extractor.transform(stats).vectors, extractor.transform(utterances.take(slice(50))).vectors])


@pytest.mark.parametrize("kill_at", [None, "TotalVariability", "Statistics"])
def test_a_cluster_gives_the_model_of_one_machine(client, many, tmp_path, kill_at):
    expected, killed = train(many, tmp_path / "local"), []
    client.wait_for_workers(3)
    processes = client.run(os.getpid)

    def ready():
        finished = len(list((tmp_path / "remote").rglob("*.h5")))
        return finished >= (1 if kill_at == "Statistics" else 4)

    def kill_a_busy_worker():
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            if ready() and (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                os.kill(processes[busy[0]], signal.SIGKILL)
                killed.append(busy[0])
            time.sleep(0.002)

    killer = threading.Thread(target=kill_a_busy_worker if kill_at else None)
    killer.start()
    with vb.using(scheduler=client, jobs=1), distributed.get_task_stream(client) as stream:
        found = train(many, tmp_path / "remote")
    killer.join()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert len(killed) == bool(kill_at)
    assert len({task["worker"] for task in stream.data if task["key"].startswith("_call")}) > 1
    assert any(task["key"].startswith("add") for task in stream.data)


def test_the_command_line_takes_a_scheduler_and_reports_bad_recordings(client, cli, here, corpus, extractor):
    extractor.save("extractor.h5")
    cli("embed extractor.h5", corpus / "eval", "-o emb.h5 --scheduler", client.scheduler.address)
    np.testing.assert_array_equal(
        vb.load("emb.h5").vectors, extractor.transform(vb.read_utterances(corpus / "eval")).vectors
    )
    assert "gone.wav: no such file" in cli.fails(
        "embed extractor.h5 gone.wav -o emb.h5 --scheduler", client.scheduler.address
    )


def test_a_cluster_embeds_with_a_network(client, utterances):
    pytest.importorskip("torch")
    network = vb.load(FIXTURES / "networks-1" / "se.h5")
    expected = network.transform(utterances)
    with vb.using(scheduler=client):
        found = network.transform(utterances)
    assert found.extractor == expected.extractor
    np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-5)


def test_an_empty_cluster_is_announced_and_a_lost_one_explained(caplog, monkeypatch):
    monkeypatch.setattr("voxbayes.compute.cluster._PATIENCE", 0.1)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        distributed.LocalCluster(n_workers=0, **options) as empty,
    ):

        def stop_once_announced():
            deadline = time.monotonic() + 20
            while "no workers" not in caplog.text and time.monotonic() < deadline:
                time.sleep(0.02)
            empty.sync(empty.scheduler.close)

        stopper = threading.Thread(target=stop_once_announced)
        with (
            pytest.raises(vb.InputError, match="scheduler was lost"),
            vb.using(scheduler=empty.scheduler_address),
        ):
            stopper.start()
            sum_shards(sum, [1, 2])
        stopper.join()
    assert "The cluster has no workers" in caplog.text
