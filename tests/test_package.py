import configparser

from helpers import ROOT

import voxbayes as vb


def test_setup_cfg_lists_every_package():
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    tops = [path for path in ROOT.iterdir() if (path / "__init__.py").exists()]
    found = {
        ".".join(init.parent.relative_to(ROOT).parts)
        for top in tops
        for init in top.rglob("__init__.py")
        if init.resolve() == init
    }
    assert {name if name.startswith("voxbayes") else f"voxbayes.{name}" for name in found} == set(
        config["options"]["packages"].split()
    )


def test_every_public_name_exists():
    assert [getattr(vb, name).__name__ for name in vb.__all__] == vb.__all__
