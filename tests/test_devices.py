"""Every device must give the CPU's results. Without a GPU, a strict stand-in for CuPy runs the code that one would."""

import ctypes
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from fake_cupy import Card
from helpers import ROOT, Population

import voxbayes as vb
from voxbayes.backend.scorers.names import SCORERS
from voxbayes.compute import gpu, resources
from voxbayes.compute.device import PLAIN_CPU
from voxbayes.compute.kernels.arrays import ArrayKernels
from voxbayes.compute.triangles import triangle


@pytest.fixture
def plug_in(monkeypatch):
    """Makes "cuda" a stand-in card."""

    def plug(capacity=256 << 20, **options):
        card, device = Card(capacity, **options), gpu.Gpu()
        for name, module in card.modules().items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(resources, "find_gpu", lambda: device)
        return card

    yield plug
    sys.modules.pop("voxbayes.compute.kernels.cuda", None)


@pytest.fixture(params=["without-numba", "stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, plug_in):
    if request.param == "stand-in":
        plug_in()
    elif request.param == "cuda":
        try:
            gpu.find_gpu()
        except vb.InputError as error:
            pytest.skip(str(error))
    return PLAIN_CPU if request.param == "without-numba" else "cuda"


@pytest.fixture
def both(device):
    """Runs a function on the CPU and on the device, and compares the arrays."""

    def compare(function, tolerance=2e-3):
        expected = function()
        with vb.using(device):
            np.testing.assert_allclose(function(), expected, atol=tolerance, rtol=1e-4)

    return compare


@pytest.mark.parametrize("features", [vb.Features(), vb.Features.preset("psf", deltas=1)])
def test_features(both, utterances, features):
    both(lambda: features.transform(*utterances.read(0)))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_ubm_and_statistics(both, utterances, covariance):
    few = utterances.take(slice(30))
    both(lambda: vb.UBM(4, covariance, iterations=2, preselect=3).fit(few).means_, 0.05)
    ubm = vb.UBM(8, covariance, preselect=4, min_posterior=0).fit(few)
    both(lambda: ubm.transform(few.take(slice(3))).first[:], 0.05)
    frames = [ubm.features_.transform(*few.read(row)) for row in range(3)]
    both(lambda: ubm.transform(frames).zeroth[:], 0.01)


def test_total_variability(both, extractor, stats):
    both(lambda: extractor.transform(stats).vectors)
    both(lambda: vb.IVectorExtractor(5, iterations=2).fit(stats).loadings_, 0.01)


@pytest.mark.parametrize("name", SCORERS)
def test_scoring_and_normalisation(both, name):
    population = Population()
    train, test = population.sample(40), population.sample(8, prefix="t")
    backend = vb.Backend(scorer=SCORERS[name](), normalization=vb.Normalization("as", top=20)).fit(train)
    models = [test.vectors[:2], test.vectors[2:3], test.vectors[3:6]]
    both(lambda: backend.matrix(models, train.take(slice(9))))
    both(lambda: backend.score(test, vb.draw_trials(test.facts)).values)


@pytest.mark.parametrize("moments", [False, True])
def test_a_precision_that_is_not_positive_gives_no_number(device, moments):
    twice_negative = np.diag([-3.0, -3, 1]).ravel()[triangle(3)]  # its determinant is positive
    with vb.using(device):
        own = resources.current().device
        assert np.isnan(own.kernels.solve_packed(own.put([twice_negative]), own.put([[1, 2, 3]]), moments)[1])


@pytest.mark.parametrize("size", [1, 31, 32, 150, 600, 1030])
def test_systems_of_any_size_are_solved_as_in_float64(device, size):
    rng = np.random.default_rng(size)
    roots, linear = rng.standard_normal((3, size, size)) * 3 / size**0.5, rng.standard_normal((3, size))
    grams = roots @ roots.mT
    covariances = np.linalg.inv(grams + np.eye(size))
    means = covariances @ linear[:, :, None]
    with vb.using(device):
        own = resources.current().device
        packed = own.put(grams.reshape(3, -1)[:, triangle(size)])
        found, log_determinant = own.kernels.solve_packed(packed, own.put(linear), True)
        np.testing.assert_allclose(own.to_host(found), means[:, :, 0], atol=1e-4)
        moments = (covariances + means @ means.mT).reshape(3, -1)[:, triangle(size)]
        np.testing.assert_allclose(own.to_host(packed), moments, atol=1e-4)
    assert log_determinant == pytest.approx(-np.linalg.slogdet(covariances)[1].sum(), rel=1e-5)


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
@pytest.mark.parametrize(("size", "side"), [(3, 32), (32, 64), (150, 160)])
def test_the_cuda_source_on_the_cpus_threads(tmp_path, size, side):
    options = ["-std=c++20", "-shared", "-fPIC", "-fno-gnu-unique", f"-DSIZE={size}", f"-DSIDE={side}"]
    source, library = ROOT / "tests/cuda_on_threads.cpp", tmp_path / "kernel.so"
    subprocess.run(["g++", *options, "-I", ROOT / "voxbayes/compute/kernels", source, "-o", library], check=True)
    rng = np.random.default_rng(0)
    roots, linear = rng.standard_normal((3, size, size), np.float32) / 3, rng.standard_normal((3, size), np.float32)
    packed = (roots @ roots.mT).reshape(3, -1).take(triangle(size), axis=1)
    packed[2] *= -100  # not positive
    moments = packed[:2].astype(np.float64)
    expected, log_determinant = ArrayKernels().solve_packed(moments, linear[:2], True)
    scratch, means, log_pivots = (np.full((3, length), np.nan, np.float32) for length in (side * side, size, side))
    for block in range(3):
        ctypes.CDLL(library).launch(block, *(array.ctypes for array in (packed, linear, scratch, means, log_pivots)))
    np.testing.assert_allclose(means[:2], expected, atol=1e-4)
    np.testing.assert_allclose(packed[:2], moments, atol=1e-4)
    assert log_pivots[:2].sum() == pytest.approx(log_determinant, rel=1e-5)
    assert np.isnan(log_pivots[2]).any()


def test_the_ivector_recipe_on_a_gpu(cli, here, corpus, plug_in):
    card, line = plug_in(), "--set ubm.components=16 --set ivector.rank=20 --set field.calibration_copies=100 --jobs 2"
    for name in ("cpu", "cuda"):
        cli(f"run ivector -o {name} --device {name} {line} --train", corpus / "train", "--eval", corpus / "eval")
    expected, found = (vb.load(f"{name}/scores.h5").values for name in ("cpu", "cuda"))
    assert np.abs(found - expected).mean() < 0.05 * expected.std()
    assert card.launches and card.threads == {threading.get_ident()}
    assert not card.plans


def test_a_gpu_aligns_many_recordings_between_syncs(plug_in, ubm, utterances):
    card, counts = plug_in(), []
    with vb.using("cuda", jobs=2):
        for count in (1, 10, 150):  # the first also runs the check with known answers
            before = card.syncs
            ubm.transform(utterances.take(slice(count)))
            counts.append(card.syncs - before)
    assert counts[1] == counts[2] <= 3


def test_blocks_fit_a_small_card(plug_in):
    """Each of these jobs would overfill the card if it took its input whole."""
    card, rng = plug_in(12 << 20), np.random.default_rng(0)
    frames = rng.standard_normal((150, 100, 8), np.float32)
    vectors = rng.standard_normal((1500, 16), np.float32)
    with vb.using("cuda"):
        stats = vb.UBM(128, iterations=1, frames_per_component=20).fit(frames.reshape(-1, 8)).transform(list(frames))
        vb.IVectorExtractor(70, iterations=1).fit(stats).transform(stats)
        backend = vb.Backend([], "cosine", normalization=vb.Normalization("as")).fit(vectors, np.arange(1500) // 5)
        backend.matrix(vectors + 1, vectors[:5] + 1)
    assert card.capacity / 4 < card.peak <= card.capacity


def test_rows_that_are_sent_in_parts_arrive_whole(device):
    arrays = np.arange(301.0)[:, None], np.arange(301 * 40_000, dtype=np.float32).reshape(301, 200, 200)
    with vb.using(device):
        own = resources.current().device
        for sent, array in zip(own.put_rows(lambda rows: [a[rows] for a in arrays], 301), arrays, strict=True):
            np.testing.assert_array_equal(own.to_host(sent), array)


def test_a_gpu_that_gives_other_answers_is_refused(plug_in, ubm, utterances):
    plug_in(tf32=True)
    with vb.using("cuda"), pytest.raises(vb.InputError, match="matrix products differ from the CPU's"):
        ubm.transform(utterances)


def test_features_need_no_cupy(monkeypatch, utterances):
    """Networks take them to the GPU through torch or ONNX Runtime."""
    monkeypatch.setitem(sys.modules, "cupy", None)

    class Mean(vb.AudioExtractor):
        def embed(self, frames):
            return frames.std(axis=0)

    with vb.using(gpu.Gpu()):
        assert Mean().transform(utterances.take(slice(2))).dim == vb.Features.preset("fbank-cmn").dim
        assert len(vb.Features().transform(*utterances.read(0)))
        with pytest.raises(vb.InputError, match=r"voxbayes\[cuda"):
            vb.UBM(2).fit(utterances)


def test_cuda_without_a_gpu_is_an_error_not_a_fallback(cli):
    try:
        gpu.find_gpu()
    except vb.InputError:
        assert "cuda" in cli.fails("demo --device cuda")
    else:
        pytest.skip("this machine has a GPU")
