"""What every component gets from its declaration: names, settings, storage, fingerprints and types."""

import inspect
import os
import subprocess
import sys
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, Population

import voxbayes as vb
from voxbayes.core import builtin, registry, tree
from voxbayes.core.hdf5 import read_tree, write_tree
from voxbayes.core.stored import Stored
from voxbayes.core.tree import Node

TRAIN = Population().sample(20)


@vb.register("tests.Meter")
@dataclass(eq=False)
class Meter(vb.Component):
    """Format 1 called `gain` `volume`, and had no `offset`."""

    gain: float = 1.0
    offset: float = 5.0
    part: vb.Scorer = field(default_factory=vb.PLDA)

    table_ = vb.Fitted[dict]()
    implied_by_format_1: ClassVar = {"offset": 0.0}

    @classmethod
    def migrate(cls, node):
        node.settings["gain"] = node.settings.pop("volume")

    @vb.derived
    def reading(self):
        return [self.gain + self.part.iterations]


def test_every_listed_name_is_registered_by_its_module():
    for module, names in builtin.MODULES.items():
        for name in names.split():
            assert registry.find(name, object).__module__ == f"voxbayes.{module}"
    public = [getattr(vb, name) for name in vb.__all__]
    stored = [cls for cls in public if inspect.isclass(cls) and issubclass(cls, Stored) and not inspect.isabstract(cls)]
    assert {cls.__name__ for cls in stored if ":" in cls.stored_name()} <= {"Component", "Recordings"}


def test_our_names_cannot_be_taken():
    with pytest.raises(vb.InputError, match="taken"):
        vb.register(type("PLDA", (vb.PLDA,), {}))
    with pytest.raises(vb.InputError, match="taken"):
        vb.register("Mine", short="jb")(type("Mine", (vb.PLDA,), {}))


def test_plain_settings_build_nested_components():
    backend = vb.Backend.from_settings({"scorer": {"name": "plda", "rank": 2}, "normalization": {"method": "as"}})
    changed = backend.with_settings({"scorer": {"iterations": 3}, "transforms": ["center"]})
    assert (changed.scorer.rank, changed.scorer.iterations, backend.scorer.iterations) == (2, 3, 10)
    assert vb.Backend.from_settings(changed.to_settings()).fingerprint == changed.fingerprint != backend.fingerprint
    for settings, message in [({"scorer": {"rank": 2}}, "'rank'"), ({"scorer": "lda"}, "unknown scorer 'lda'")]:
        with pytest.raises(vb.InputError, match=message):
            vb.Backend.from_settings(settings)


def test_only_what_is_declared_is_stored(tmp_path):
    meter = Meter()
    with pytest.raises(vb.InputError, match="Fitted"):
        meter.mean_ = 1
    meter.table_, meter._scratch = {"rows": [np.arange(3), np.array(["é"])], "count": 2}, 7
    meter.save(tmp_path / "meter.h5")
    loaded = Meter.load(tmp_path / "meter.h5")
    assert [rows.tolist() for rows in loaded.table_["rows"]] == [[0, 1, 2], ["é"]]
    assert (loaded.fingerprint, hasattr(loaded, "_scratch")) == (meter.fingerprint, False)
    meter.table_ = {"function": print}
    with pytest.raises(vb.InputError, match=r"Meter\.table_ cannot be stored"):
        meter.save(tmp_path / "meter.h5")


def test_clones_and_derived_values_follow_nested_changes():
    meter = Meter()
    assert meter.reading is meter.reading
    twin = meter.clone()
    meter.part.set_params(iterations=2)
    assert (meter.reading, twin.reading) == ([3], [11])


def test_the_fingerprint_moves_with_the_scores():
    backend = vb.Backend(scorer=vb.JointBayesian(0.0, 0.0), normalization=vb.Normalization("as")).fit(TRAIN)
    before = backend.matrix(TRAIN, TRAIN), backend.fingerprint
    backend.scorer_.set_params(within_shrinkage=1.0)
    retrained = backend.clone(scorer=vb.JointBayesian(1.0, 0.0)).fit(TRAIN)
    np.testing.assert_array_equal(backend.matrix(TRAIN, TRAIN), retrained.matrix(TRAIN, TRAIN))
    assert backend.fingerprint != before[1]
    backend.scorer_.set_params(within_shrinkage=0.0)
    assert backend.fingerprint == before[1]
    backend.normalization_.vectors_[:] *= 2
    assert backend.fingerprint != before[1]


def test_a_large_array_is_hashed_once(monkeypatch):
    meter, sizes, real = Meter(), [], tree._hash
    meter.table_ = {"weights": np.zeros(100_000)}
    monkeypatch.setattr(
        tree, "_hash", lambda header, arrays: sizes.extend(map(len, arrays.values())) or real(header, arrays)
    )
    assert meter.fingerprint == meter.fingerprint
    assert sizes == [100_000]


def test_a_migrated_component_keeps_its_fingerprint_until_it_changes(tmp_path):
    old = Node("tests.Meter", {"volume": 3.0}, children={"part": Node("Cosine", version=1)}, version=1)
    write_tree(tmp_path / "old.h5", old)
    Meter.load(tmp_path / "old.h5").save(tmp_path / "new.h5")
    assert read_tree(tmp_path / "new.h5").version == 2
    meter = Meter.load(tmp_path / "new.h5")
    assert (meter.gain, meter.offset, meter.fingerprint) == (3, 0, old.fingerprint())
    assert meter.set_params(offset=1.0).fingerprint != old.fingerprint()


@pytest.mark.parametrize("folder", ["format-1", "networks-1"])
def test_released_models_keep_their_fingerprints(folder, tmp_path):
    for path in (FIXTURES / folder).glob("*.h5"):
        if isinstance(model := vb.load(path), vb.Component):
            model.save(tmp_path / "again.h5")
            assert model.fingerprint == vb.load(tmp_path / "again.h5").fingerprint == read_tree(path).fingerprint()


@pytest.mark.parametrize(
    "node",
    [
        Node("planted:Scorer"),
        Node("Backend", {"scorer": "planted:Scorer"}),
        Node("Backend", {"transforms": [{"name": "planted:Step"}]}),
        Node("Backend", {"transforms": ["sklearn.decomposition:PCA"]}),
    ],
)
def test_a_file_imports_nothing(here, node):
    (here / "planted.py").write_text("")
    write_tree("model.h5", node)
    with pytest.raises(vb.InputError, match="never imports code"):
        vb.load("model.h5")
    assert "planted" not in sys.modules


def test_mypy_sees_the_public_names(tmp_path):
    """To be quick, it reads only the modules that define these names."""
    pytest.importorskip("mypy")
    typos = ["vb.Bakend()", "vb.Backend(scorrer=3)", "vb.Backend().fitt()", "vb.load('b', vb.Backend).scor()"]
    (tmp_path / "script.py").write_text("\n".join(["import voxbayes as vb", *typos, "vb.Backend(scorer='jb').fit([])"]))
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nfollow_imports_for_stubs = True\nignore_missing_imports = True\n"
        "[mypy-voxbayes,voxbayes.backend.pipeline,voxbayes.system.loading,voxbayes.core.*]\n"
        "follow_imports = silent\n"
        "[mypy-builtins,typing,typing_extensions,_typeshed.*,abc,collections.*,_collections_abc,dataclasses,types,sys]\n"
        "follow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "script.py"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    )
    errors = [line for line in result.stdout.splitlines() if ": error:" in line]
    assert len(errors) == 4, result.stdout + result.stderr
    for error, typo in zip(errors, ('"Bakend"', '"scorrer"', '"fitt"', '"scor"'), strict=True):
        assert typo in error
