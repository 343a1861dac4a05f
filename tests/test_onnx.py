"""Exporting to ONNX, and running ONNX models without torch."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES
from networks import PAIRS, POOLINGS, TRUNKS, close, eager, inputs, randomized, toy

import voxbayes as vb

onnx = pytest.importorskip("onnx")
hub = pytest.importorskip("huggingface_hub")
if not find_spec("onnxruntime"):  # the product imports it, with its telemetry off
    pytest.skip("onnxruntime is not installed", allow_module_level=True)


@pytest.mark.parametrize(("trunk", "pooling"), PAIRS)
def test_the_export_equals_the_original_at_any_length(tmp_path, trunk, pooling):
    model = randomized(toy(TRUNKS[trunk], POOLINGS[pooling]))
    vb.export(model, tmp_path / "model.onnx")
    exported = vb.load(tmp_path / "model.onnx")
    recordings = inputs(model, 3.07, 0.64, 0.1)
    expected = [eager(model.network(), frames) for frames in recordings]
    close(exported._embed_pieces(recordings), expected)
    close(exported._session(1).run(["embs"], {"feats": np.stack([recordings[1]] * 3)})[0], [expected[1]] * 3)
    assert exported.features.fingerprint == model.features.fingerprint
    assert b".py" not in (tmp_path / "model.onnx").read_bytes()


def test_a_lone_recording_on_several_cores_gets_the_vector_that_it_gets_in_a_list(tmp_path):
    model = randomized(toy())
    vb.export(model, tmp_path / "model.onnx")
    exported, recordings = vb.load(tmp_path / "model.onnx"), inputs(model, 3.07, 0.64)
    with vb.using(jobs=3):
        assert np.array_equal(exported.embed_frames(recordings[:1])[0], exported.embed_frames(recordings)[0])


def without_torch(*words):
    code = "import sys; sys.modules['torch'] = None; from voxbayes.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True)


def test_an_export_stands_in_for_its_network_without_torch(cli, here, corpus, utterances):
    model = toy().fit(utterances)
    backend = vb.Backend().fit(model.transform(utterances))
    model.save("model.h5")
    backend.save("backend.h5")
    cli("convert model.h5 -o model.onnx")
    cli("convert model.onnx backend.h5 -o system.h5")
    pair = [corpus / "eval/sim2-000/0/0.wav", corpus / "eval/sim2-000/1/0.wav"]
    result = without_torch("verify", "system.h5", *pair, "--json")
    assert json.loads(result.stdout)["score"] == pytest.approx(vb.System(model, backend).verify(*pair).score, abs=1e-2)
    assert "pip install 'voxbayes[neural]'" in without_torch("embed", "model.h5", pair[0], "-o", "x.h5").stderr


def foreign(path, shape=("B", "T", 80), axes=(1,), names=("feats", "embs"), metadata=None, **saving):
    """The mean over time of squared features, through a matrix; which is returned."""
    matrix = np.random.default_rng(0).standard_normal((shape[-1], 12)).astype(np.float32)
    make = onnx.helper
    nodes = [
        make.make_node("Mul", [names[0]] * 2, ["squares"]),
        make.make_node("ReduceMean", ["squares"], ["pooled"], axes=axes, keepdims=0),
        make.make_node("MatMul", ["pooled", "matrix"], [names[1]]),
    ]
    ends = [
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s)]
        for name, s in zip(names, (shape, None), strict=True)
    ]
    graph = make.make_graph(nodes, "speaker", *ends, [onnx.numpy_helper.from_array(matrix, "matrix")])
    save(graph, path, metadata, **saving)
    return matrix


def save(graph, path, metadata=None, **saving):
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)], ir_version=8)
    onnx.helper.set_model_props(model, metadata or {})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **saving)


def test_campplus_gives_its_makers_vectors(cli, here, shared):
    cli("embed -o vectors.h5", shared / "models/campplus.onnx", *sorted((shared / "models/probes").iterdir()))
    found, expected = vb.load("vectors.h5"), np.load(shared / "models/probes.npz")
    assert len(found) == len(expected)
    for name, vector in zip(found.ids, found.vectors, strict=True):
        theirs = expected[Path(name).stem]
        assert vector @ theirs > 0.999 * np.linalg.norm(vector) * np.linalg.norm(theirs), name


@pytest.mark.parametrize(
    ("names", "metadata", "expected"),
    [
        (("feats", "embs"), {}, ("hamming", 32768, 16000, 8000)),
        (("feature", "embedding"), {}, ("povey", 1, 16000, 8000)),
        (("feats", "embs"), {"framework": "3d-speaker"}, ("povey", 1, 16000, 8000)),
        (("x", "y"), {"framework": "wespeaker", "sample_rate": "8000"}, ("hamming", 32768, 8000, 4000)),
        (("x", "y"), {"framework": "wespeaker", "normalize_samples": "1"}, ("hamming", 1, 16000, 8000)),
    ],
)
def test_a_model_tells_its_features(here, names, metadata, expected):
    foreign("theirs.onnx", names=names, metadata=metadata)
    features = vb.load("theirs.onnx").features
    assert (features.window, features.full_scale, features.rate, features.high_hz) == expected


@pytest.mark.parametrize(
    "unclear", [{"names": ("x", "y")}, {"shape": ("B", "T", 40)}, {"metadata": {"framework": "speechbrain"}}]
)
def test_a_model_that_does_not_tell_its_family_is_asked_for_it(cli, here, corpus, unclear):
    foreign("theirs.onnx", **unclear)
    clip = corpus / "eval/sim2-000/0/0.wav"
    assert "wespeaker, wespeaker-8k, 3d-speaker" in cli.fails("embed theirs.onnx -o vectors.h5", clip)
    assert "--family" in cli.fails("verify theirs.onnx", clip, corpus / "eval/sim2-000/1/1.wav")
    cli("embed theirs.onnx -o vectors.h5 --family 3d-speaker", clip)
    assert vb.load("vectors.h5").extractor == vb.load("theirs.onnx", family="3d-speaker").fingerprint
    vb.load("theirs.onnx").with_family("wespeaker-8k").save("named.h5")
    named = vb.load("named.h5")
    assert named.features.rate == 8000 and named.transform(vb.read_utterances(clip)).vectors.shape == (1, 12)


def test_a_family_that_contradicts_the_model_is_refused(here):
    foreign("theirs.onnx", metadata={"framework": "3d-speaker"})
    for family, cause in {"wespeaker": "its family is 3d-speaker", "waveform": "unknown family"}.items():
        with pytest.raises(vb.InputError, match=cause):
            vb.load("theirs.onnx").with_family(family)


@pytest.mark.parametrize("shape", [("B", "N"), ("B", 1, "N")])
def test_a_waveform_model_gets_the_samples_as_they_are(here, shared, shape):
    make = onnx.helper
    nodes = [
        make.make_node("Flatten", ["audio"], ["flat"]),
        make.make_node("ReduceMax", ["flat"], ["peak"], axes=[1]),
        make.make_node("ReduceL2", ["flat"], ["norm"], axes=[1]),
        make.make_node("Concat", ["peak", "norm"], ["vector"], axis=1),
    ]
    ends = [
        [make.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)] for n, s in (("audio", shape), ("vector", None))
    ]
    save(make.make_graph(nodes, "speaker", *ends), "theirs.onnx")
    clip = vb.read_utterances(shared / "models/probes/wide-0.flac")
    samples, _ = clip.read(0)
    close(vb.load("theirs.onnx").transform(clip).vectors[0], [samples.max(), np.linalg.norm(samples)])


def test_another_tools_model_gets_wespeakers_filterbanks(cli, here, corpus):
    matrix = foreign("theirs.onnx")
    pair = [corpus / "eval/sim2-000/0/0.wav", corpus / "eval/sim2-000/1/1.wav"]

    def expected(path, **changes):
        frames = vb.Features.preset("fbank", **changes).transform(*vb.read_utterances(path).read(0))
        return frames.var(axis=0) @ matrix

    cli("embed theirs.onnx -o vectors.h5", *pair)
    close(vb.load("vectors.h5").vectors, vectors := [expected(path) for path in pair])
    cosine = np.dot(*vectors) / np.prod(np.linalg.norm(vectors, axis=1))
    assert json.loads(cli("verify theirs.onnx --json", *pair).stdout)["score"] == pytest.approx(cosine, abs=1e-4)
    cli("convert theirs.onnx -o povey.h5 --set features.window=povey")
    cli("embed povey.h5 -o others.h5", pair[0])
    close(vb.load("others.h5").vectors[0], expected(pair[0], window="povey"))
    cli("convert theirs.onnx -o same.h5")
    assert vb.load("others.h5").extractor != vb.load("vectors.h5").extractor == vb.load("same.h5").fingerprint


def test_a_pretrained_model_becomes_a_calibrated_system(cli, here, corpus):
    foreign("model.onnx")
    cli("embed model.onnx -o vectors.h5", corpus / "train/list.tsv")
    cli("run ivector -o out --train vectors.h5")
    cli("convert model.onnx out/system.h5 -o system.h5")
    assert "Likelihood ratio" in cli("verify system.h5", *sorted((corpus / "eval/sim2-000/0").iterdir())).stdout


def test_models_that_are_not_speaker_models_are_refused(cli, here):
    Path("text.onnx").write_text("This is no model.")
    foreign("flat.onnx", ("T", 80), (0,))
    foreign("fixed.onnx", (1, 200, 80))
    foreign("framewise.onnx", axes=(0,))
    foreign("split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    causes = {
        "text": "not a whole ONNX model",
        "flat": "(batch, frames, bins)",
        "fixed": "any number of frames",
        "framewise": "one vector for a recording",
        "split": "in one file",
    }
    for name, cause in causes.items():
        message = cli.fails(f"info {name}.onnx")
        assert f"{name}.onnx" in message and cause in message


def test_a_hugging_face_name(cli, here, corpus, monkeypatch):
    asked = []

    def snapshot(repository, allow_patterns):
        asked.append(repository)
        if not (here / "hub" / repository).exists():
            raise OSError("404 Client Error")
        return here / "hub" / repository

    monkeypatch.setattr(hub, "snapshot_download", snapshot)
    for file in ("lab/one/onnx/model.onnx", "lab/two/a.onnx", "lab/two/b.onnx"):
        foreign(f"hub/{file}")
    rest = (corpus / "eval/sim2-000/0/0.wav", "-o vectors.h5")
    cli("embed lab/one", *rest)
    cli("embed hf:lab/two/b.onnx", *rest)
    assert vb.load("vectors.h5").extractor == vb.load("hf:lab/one").fingerprint
    assert "hf:lab/two/FILE: 'a.onnx', 'b.onnx'" in cli.fails("embed lab/two", *rest)
    assert "neither a file nor a model" in cli.fails("embed lab/three", *rest)
    asked.clear()
    for mistyped in ("hub/extractor", "otu/extractor.h5", "otu/model.onnx"):
        assert "no such file" in cli.fails("embed", mistyped, *rest)
    assert not asked


def test_a_runtime_that_gives_wrong_vectors_is_refused(monkeypatch):
    stored = FIXTURES / "networks-1/onnx.h5"
    model = vb.load(stored)
    recordings = inputs(model, 1)
    model._embed_pieces(recordings)
    monkeypatch.setattr("onnxruntime.__version__", "1.28.2")
    with pytest.raises(vb.InputError, match=r"1\.28\.2 is too old"):
        vb.load(stored)._embed_pieces(recordings)
