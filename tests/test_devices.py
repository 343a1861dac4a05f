"""Every device must give the CPU's results. Without a GPU, two stand-ins run the code that a GPU would."""

import array_api_compat.numpy
import array_api_strict
import numpy as np
import pytest
from helpers import Population

import voxbayes as vb
from voxbayes.backend.scorers.names import SCORERS
from voxbayes.compute.device import Device, find_device
from voxbayes.compute.kernels import cpu, cuda


class StrictKernels:
    """The CPU's kernels for array-api-strict, so that a NumPy-only call outside them fails."""

    def __getattr__(self, name):
        def wrap(value):
            return (
                tuple(map(wrap, value))
                if isinstance(value, tuple)
                else array_api_strict.asarray(value)
                if isinstance(value, np.ndarray)
                else value
            )

        return lambda *arguments: wrap(
            getattr(cpu, name)(*(getattr(argument, "_array", argument) for argument in arguments))
        )


def gpu():
    try:
        return find_device("cuda")
    except vb.InputError as error:
        pytest.skip(str(error))


DEVICES = {
    "strict": lambda: Device(
        "strict", array_api_strict, StrictKernels, lambda array: array._array, array_api_strict.asarray
    ),
    "cupy-kernels-on-numpy": lambda: Device(
        "numpy", array_api_compat.numpy, lambda: cuda, np.asarray, np.asarray, tile_scale=4
    ),
    "cuda": gpu,
}


@pytest.fixture(params=["strict", "cupy-kernels-on-numpy", pytest.param("cuda", marks=pytest.mark.gpu)])
def both(request):
    """Runs a function on the CPU and on the device, and compares the arrays."""
    device = DEVICES[request.param]()

    def compare(function, tolerance=2e-3):
        expected = function()
        with vb.using(device):
            np.testing.assert_allclose(function(), expected, atol=tolerance, rtol=1e-4)

    return compare


@pytest.mark.parametrize(
    "features",
    [
        vb.Features(),
        vb.Features.preset("psf", deltas=1),
        vb.Features(normalization="mean-variance", normalization_window=50),
    ],
)
def test_features(both, utterances, features):
    both(lambda: features.transform(*utterances.read(0)))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_ubm_and_statistics(both, utterances, covariance):
    few = utterances.take(slice(30))
    both(lambda: vb.UBM(4, covariance, iterations=2, preselect=3).fit(few).means_, 0.05)
    ubm = vb.UBM(8, covariance, preselect=4, min_posterior=0).fit(few)
    both(lambda: ubm.transform(few.take(slice(3))).first[:], 0.05)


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


def test_cuda_without_a_gpu_is_an_error_not_a_fallback(cli):
    try:
        find_device("cuda")
    except vb.InputError:
        assert "cuda" in cli.fails("demo --device cuda")
    else:
        pytest.skip("this machine has a GPU")
