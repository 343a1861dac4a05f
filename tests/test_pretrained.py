"""The ready-made system, with a local server in place of Hugging Face, and the call-centre guide."""

import hashlib
import json
import re
import shlex
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers import FIXTURES
from test_docs import page

import voxbayes as vb
from voxbayes.system.pretrained import MODELS, ReadyMade, shipped

huggingface_hub = pytest.importorskip("huggingface_hub")
if not find_spec("onnxruntime"):
    pytest.skip("onnxruntime is not installed", allow_module_level=True)
PINNED = MODELS["campplus"]


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """Serves `hub.content` under the pinned address alone, to the Hub's real client."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests += 1
            found = server.content and self.path == f"/{PINNED.repository}/resolve/{PINNED.revision}/{PINNED.file}"
            self.send_response(200 if found else 404)
            for header in {"X-Repo-Commit": PINNED.revision, "ETag": '"1"'}.items() if found else ():
                self.send_header(*header)
            self.send_header("Content-Length", str(len(server.content) if found else 0))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests = b"", 0
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path_factory.mktemp("hub")}
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10)  # whatever the machine sets
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, **local))
        yield server
        server.shutdown()


@pytest.fixture
def campplus(hub, shared, monkeypatch):
    """The tests' export of CAM++ stands at the pinned address."""
    hub.content = (shared / "models/campplus.onnx").read_bytes()
    monkeypatch.setitem(MODELS, "campplus", PINNED._replace(sha256=hashlib.sha256(hub.content).hexdigest()))
    return hub


@pytest.fixture(scope="module")
def people(shared):
    """For each of some women whom the system has not heard, two sessions of two short recordings."""
    facts = vb.read_utterances(shared / "speech/libri-eval.tsv").facts
    facts, found = facts.take((facts["gender"] == "f") & (abs(facts["duration"] - 4) < 1.5)), {}
    for speaker, session, path in zip(facts["speaker"], facts["session"], facts["path"], strict=True):
        found.setdefault(speaker, {}).setdefault(session, []).append(Path(path))
    sessions = [[paths[:2] for paths in own.values() if len(paths) > 1][:2] for own in found.values()]
    return [own for own in sessions if len(own) == 2]


def test_two_recordings_give_an_answer_and_download_once(cli, here, campplus, people):
    known, same, other = people[0][0][0], people[0][1][0], people[1][0][0]
    printed = cli("verify", known, same).stdout
    assert float(re.search(r"Likelihood ratio: (\S+)", printed)[1]) >= 10
    assert "Calibrated on adults who read English" in printed and "Limits: " in printed
    requests = campplus.requests
    assert json.loads(cli("verify campplus --json", known, other).stdout)["likelihood_ratio"] < 0.1
    cli("embed campplus -o vectors.h5", known)
    assert campplus.requests == requests > 0


def test_an_offline_lab_gives_the_weights(cli, here, hub, shared, people):
    weights, pair = shared / "models/campplus.onnx", (people[0][0][0], people[0][1][0])
    assert "LibriSpeech (Panayotov" in cli("pretrained campplus -o system.h5 --weights", weights).stdout
    system = vb.load("system.h5")
    assert system.verify(*pair) == vb.pretrained(weights=weights).verify(*pair)
    assert system.embed(pair[0]).extractor == vb.load(weights).origin
    assert not hub.requests


def test_other_weights_or_features_fail_the_known_answer(here, shared):
    vb.export(vb.load(FIXTURES / "networks-1/onnx.h5"), "other.onnx")
    with pytest.raises(vb.InputError, match=r"other\.onnx: "):
        vb.pretrained(weights="other.onnx")
    parts = ReadyMade.load(shipped("campplus"))
    parts.features_ = parts.features_.clone(window="hamming")
    with pytest.raises(vb.InputError, match="does not give the known vector"):
        parts.system(shared / "models/campplus.onnx")


def test_a_download_that_fails_or_differs_is_refused(cli, here, hub, corpus):
    pair = corpus / "eval/sim2-000/0/0.wav", corpus / "eval/sim2-000/1/0.wav"
    assert "typo.wav: no such file" in cli.fails("verify typo.wav", pair[1])
    assert "campplus: CAM++" in cli("pretrained").stdout
    assert not hub.requests
    assert "Give that file as --weights" in cli.fails("verify", *pair)
    hub.content = b"something else"
    assert "another SHA-256" in cli.fails("pretrained campplus -o system.h5")


def test_what_ships_is_small_and_names_no_recording():
    content = shipped("campplus").read_bytes()
    assert len(content) < 1.5e6
    assert not re.search(rb"\.opus|\.tsv|/work/|/tmp/|\d{3}-\d{4,}-\d{4}|u\d{4}\b|s\d{4}-\d", content)


def test_the_call_centre_guide(cli, here, campplus, people):
    def call(path, caller, agent):
        """Telephone audio: 8 kHz µ-law, with the agent on the first channel. Each side is some recordings in turn."""
        sides = [
            np.concatenate([soxr.resample(*soundfile.read(own), 8000) for own in side]) for side in (agent, caller)
        ]
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.column_stack([np.resize(own, len(sides[1])) for own in sides]), 8000, "ULAW")

    def chapter(session):
        return sorted(session[0].parent.iterdir())

    ann, bob, agent = list(map(chapter, people[0])), list(map(chapter, people[1])), people[-1][0][:1]
    calls = {"ann-1": ann[0][:2], "ann-2": ann[0][2:4], "call": ann[1][:3], "bob-1": bob[0][:1], "impostor": bob[1][:2]}
    for name, paths in calls.items():
        call(f"{name}.wav", paths, agent)
    for number, sessions in enumerate(people[2:8]):
        for day, paths in enumerate(sessions):
            for take, path in enumerate(paths):
                call(f"callers/{number}/{day}/{take}.wav", [path], agent)
    printed, service = "", {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page("guide-call-centre.md"), re.DOTALL):
        if language == "python":
            exec(code, service)
        else:
            printed += "".join(cli(*map(Path, shlex.split(line)[1:])).stdout for line in code.splitlines())
    assert "Decision at a false-accept rate of 1%: same speaker" in printed
    assert "Decision among 2 at a false-accept rate of 2%: ann" in printed
    calls = [Path("call.wav").read_bytes(), Path("impostor.wav").read_bytes(), b""]
    assert [service["check"]("ann", audio) for audio in calls] == ["accepted", *["ask for more proof"] * 2]
    verdict = vb.load("customers.h5").verify("ann", "call.wav", channel="b", p_target=0.5)
    assert verdict and verdict.population.startswith("our callers")
