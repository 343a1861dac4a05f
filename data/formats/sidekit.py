"""SIDEKIT's and BOSARIS's HDF5 files: StatServer, Mixture, FactorAnalyser, IdMap, Ndx, Key and Scores."""

from typing import Any

import numpy as np

from voxbayes.compute import gaussians
from voxbayes.core import hdf5, limits
from voxbayes.core.files import PathLike
from voxbayes.core.tree import Node
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.formats.foreign import check_shapes, extractor_node, gaussian_node, inverse, ubm_node
from voxbayes.data.ids import repeated
from voxbayes.data.rows import Rows
from voxbayes.data.scores import Scores
from voxbayes.data.stats import Stats
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.errors import InputError

_FACTORS = ("mean", "f", "g", "h", "sigma")
_SIDES, _BOSARIS_SIDES = ("modelset", "segset"), ("ID/row_ids", "ID/column_ids")


class _Datasets:
    """The datasets whose names share a prefix, as SIDEKIT's may."""

    def __init__(self, file: hdf5.OpenFile, names: list[str], prefix: str) -> None:
        self.file, self.names, self.prefix = file, names, prefix

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.names

    def __call__(self, name: str, *, on_demand: bool = False) -> Any:
        return hdf5.read_array(self.file, self.prefix + name, on_demand=on_demand)

    def real(self, name: str) -> np.ndarray:
        return self(name).astype(np.float64)


def read_file(file: hdf5.OpenFile) -> Node:
    names: list[str] = []
    file.visit(names.append)
    readers = {"stat0": _stat_server, "invcov": _mixture, "/f": _factor_analyser, "leftids": _id_map}
    for mark, read in (readers | dict.fromkeys(("score_mask", "trial_mask", "/target_mask"), _trials)).items():
        if found := [name for name in names if f"/{name}".endswith(mark)]:
            if len(found) > 1:
                raise InputError(f"holds several objects ({', '.join(found)}). Save each in a file of its own.")
            with np.errstate(all="ignore"):  # damage shows as values that are not finite
                return read(_Datasets(file, names, found[0].removesuffix(mark.lstrip("/"))))
    raise InputError("is an HDF5 file, but not one of voxbayes's, SIDEKIT's or BOSARIS's.")


def _segments(data: _Datasets, name: str) -> np.ndarray:
    """Parts of one recording get their frames into their ids."""
    segments = data(name)
    if "start" not in data or not repeated(segments):
        return segments
    parts = zip(segments, data("start"), data("stop"), strict=True)
    return np.array(
        [name if max(start, stop) < 0 else f"{name}:{start}-{stop}" for name, start, stop in parts], dtype=object
    )


def _stat_server(data: _Datasets) -> Node:
    models = data("modelset")
    segments = _segments(data, "segset")
    zeroth = data("stat0", on_demand=True)
    ids = models + "/" + segments if repeated(segments) else segments
    facts = Facts(ids) if np.array_equal(models, data("segset")) else Facts(ids, speaker=models)
    if zeroth.shape[1:] == (1,):
        return Embeddings(data("stat1"), facts).to_node()
    return Stats(zeroth, data("stat1", on_demand=True), facts).to_node()


def _mixture(data: _Datasets) -> Node:
    weights = data.real("w").ravel()
    means = data.real("mu")
    precisions = data.real("invcov")
    check_shapes(cf=means, **{"cff" if precisions.ndim == 3 else "cF": precisions})
    covariances = inverse(precisions) if precisions.ndim == 3 else 1 / precisions.reshape(means.shape)
    return ubm_node(weights, means, covariances, min_posterior=0, preselect=len(weights))  # SIDEKIT prunes nothing


def _factor_analyser(data: _Datasets) -> Node:
    loadings = data.real("f")
    check_shapes(dr=loadings)
    within = data.real("sigma") if "sigma" in data else np.empty(0)
    if within.ndim != 2:
        return extractor_node(loadings)
    channel = data.real("g") if "g" in data else np.empty(0)
    if channel.size:
        within = within + channel @ channel.T
    return gaussian_node("PLDA", data.real("mean").ravel(), within, loadings @ loadings.T)


def _id_map(data: _Datasets) -> Node:
    return Enrollment(data("leftids"), _segments(data, "rightids")).to_node()


def _trials(data: _Datasets) -> Node:
    models, segments = (Facts(data(name)) for name in (_BOSARIS_SIDES if _BOSARIS_SIDES[0] in data else _SIDES))

    def matrix(name: str) -> np.ndarray:
        array, shape = data(name), (len(models), len(segments))
        if shape not in (array.shape, array.shape[::-1]):
            raise InputError(
                f"{name} has the shape {array.shape}, but there are {shape[0]} models and {shape[1]} segments."
            )
        return array if array.shape == shape else array.T

    if "target_mask" in data:
        mask = (matrix("target_mask") != 0).astype(np.int8) - (matrix("nontarget_mask") != 0)
    else:
        mask = matrix("score_mask" if "score_mask" in data else "trial_mask")
    i, j = np.nonzero(mask)
    # A Key and an Ndx share one layout, and only a Key has −1.
    trials = Trials(models, segments, i, j, mask[i, j] > 0 if (mask < 0).any() else None).compact()
    return (Scores(trials, matrix("scores")[i, j].astype(np.float64)) if "score_mask" in data else trials).to_node()


def _write(path: PathLike, arrays: dict[str, Any]) -> None:
    with hdf5.created(path, libver="earliest") as file:
        for name, array in arrays.items():
            hdf5.write_array(file, name, array)


def _whole(count: int) -> dict[str, np.ndarray]:
    return dict.fromkeys(("start", "stop"), np.full(count, -1, np.int32))


def write_stat_server(path: PathLike, record: Stats | Embeddings) -> None:
    facts = record.facts
    if isinstance(record, Stats):
        zeroth = record.zeroth
        first = Rows.of(record.first, (int(np.prod(record.first.row_shape)),))
    else:
        zeroth, first = Rows.of(np.ones((len(record), 1))), Rows.of(record.vectors)
    models = np.where(facts.known("speaker"), facts.columns.get("speaker", ""), facts.ids)
    _write(path, {"modelset": models, "segset": facts.ids, "stat0": zeroth, "stat1": first} | _whole(len(facts)))


def write_mixture(path: PathLike, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
    """SIDEKIT trusts the derived datasets, so all of them are filled."""
    full = covariances.ndim == 3
    constants, _, precisions = gaussians.natural_parameters(weights, means, covariances)
    log_determinants = gaussians.log_determinants(covariances)
    log_constants = -(means.shape[1] * np.log(2 * np.pi) + log_determinants) / 2
    arrays = {
        "w": weights,
        "mu": means,
        "invcov": precisions,
        "cst": np.exp(log_constants),
        "det": np.exp(log_determinants),
    }
    arrays["a"] = np.zeros_like(weights) if full else -2 * constants
    arrays["invchol"] = np.linalg.cholesky(precisions) if full else np.empty(0)
    _write(path, arrays | {"cov_var_ctl": np.diagonal(covariances, axis1=1, axis2=2) if full else covariances})


def write_factor_analyser(path: PathLike, mean: np.ndarray, loadings: np.ndarray, sigma: np.ndarray) -> None:
    given = {"mean": mean, "f": loadings.astype(np.float64), "sigma": sigma}
    flags = np.array([name in given for name in _FACTORS], np.int16)
    _write(path, {f"fa/{name}": array for name, array in given.items()} | {"fa/kind": flags})


def write_id_map(path: PathLike, enrollment: Enrollment) -> None:
    _write(path, {"leftids": enrollment.models, "rightids": enrollment.segments} | _whole(len(enrollment.models)))


def write_trials(path: PathLike, record: Trials | Scores, *, bosaris: bool = False) -> None:
    """An Ndx, a Key or Scores: a matrix of models by segments."""
    trials = record.trials if isinstance(record, Scores) else record
    trials.check_unique("the list")
    shape = (len(trials.enroll), len(trials.test))
    limits.check_array("the matrix of models by segments", shape, 8, limits.MAX_ARRAY_BYTES)

    def matrix(values: Any, dtype: type) -> np.ndarray:
        array: np.ndarray = np.zeros(shape, dtype)
        array[trials.i, trials.j] = values
        return array

    arrays = dict(zip(_BOSARIS_SIDES if bosaris else _SIDES, (trials.enroll.ids, trials.test.ids), strict=True))
    if isinstance(record, Scores):
        arrays["scores"] = matrix(record.values, np.float64)
        arrays["score_mask"] = matrix(1, np.uint8 if bosaris else np.int8)
    else:
        arrays["trial_mask"] = matrix(1 if trials.target is None else np.where(trials.target, 1, -1), np.int8)
    _write(path, arrays | ({"file_format": np.array(["2.0"], dtype=object)} if bosaris else {}))
