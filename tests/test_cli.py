import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile
from helpers import Population, pairs

import voxbayes as vb


def test_the_stages_one_by_one_equal_the_library(cli, here, corpus, extractor, utterances):
    cli("train-ubm", corpus / "train/list.tsv", "-o ubm.h5 --set ubm.components=16")
    cli("stats ubm.h5", corpus / "train/list.tsv", "-o stats.h5")
    cli("train-ivector stats.h5 -o extractor.h5 --set ivector.rank=20 --set ivector.iterations=4")
    cli("embed extractor.h5 stats.h5 -o train.h5")
    cli("embed extractor.h5", corpus / "eval", "-o eval.ark --jobs 1")
    assert "JointBayesian" in cli("train-backend train.h5 -o backend.h5").stdout
    cli("draw-trials", corpus / "eval", "-o key")
    cli("score backend.h5 eval.ark --trials key -o scores")
    result = json.loads(
        cli("eval scores --key key --json --p-target 0.1,0.01 --by gender --labels", corpus / "eval/list.tsv").stdout
    )

    test = extractor.transform(vb.read_utterances(corpus / "eval"))
    expected = vb.evaluate(
        vb.Backend().fit(extractor.transform(utterances)).score(test, vb.read_trials("key")), p_target=0.1
    )
    assert (result["eer"], result["min_dcf"]["0.1"], result["cllr"]) == pytest.approx(
        (expected.eer, expected.min_dcf[0.1], expected.cllr), abs=1e-4
    )
    assert result["eer"] < 0.25
    assert {"eer", "min_dcf", "act_dcf", "cllr", "min_cllr"} <= result["equalized"].keys()
    assert sorted(condition["values"]["gender"] for condition in result["conditions"]) == ["f", "f/m", "m", "m/f"]
    assert "180 recordings, 30 speakers" in cli("info stats.h5").stdout
    assert not list(here.glob(".*"))


def test_bad_recordings_are_listed_together_or_skipped(cli, here, corpus, extractor):
    extractor.save("extractor.h5")
    shutil.copy(corpus / "eval/sim2-000/0/0.wav", "good.wav")
    soundfile.write("silent.wav", np.zeros(16000), 16000)
    soundfile.write("nan.wav", np.full(16000, np.nan), 16000, "FLOAT")
    (here / "text.wav").write_text("not audio")
    (here / "list").write_text(
        "id path\n" + "".join(f"{name} {name}.wav\n" for name in ("gone", "silent", "good", "nan", "text"))
    )
    for command in ("embed extractor.h5", "stats extractor.h5", "train-ubm"):
        message = cli.fails(command, "list -o out.h5")
        for part in (
            "4 recordings",
            "gone.wav: no such file",
            "silent.wav: holds no speech",
            "nan.wav: holds NaN",
            "text.wav: cannot be decoded",
        ):
            assert part in message
        assert not list(here.glob("*out*"))
    cli("embed extractor.h5 list -o out.h5 --skip-bad")
    assert vb.load("out.h5").ids.tolist() == ["good"]
    assert vb.read_labels("out.skipped.tsv").ids.tolist() == ["gone", "silent", "nan", "text"]


@pytest.fixture
def scored(cli, here):
    population = Population()
    population.sample(60).save("train.h5")
    population.sample(20, prefix="t").save("test.h5")
    cli("train-backend train.h5 -o backend.h5")
    cli("draw-trials test.h5 -o key")
    cli("score backend.h5 test.h5 --trials key -o scores")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score backend.h5 gone.h5 --trials key -o out", "gone.h5: no such file"),
        ("score test.h5 backend.h5 --trials key -o out", "test.h5 holds Embeddings, but Backend"),
        ("score backend.h5 train.h5 --trials key -o out", "have no vector: 't0000-00000'"),
        ("score backend.h5 test.h5 --trials key -o key", "key is also an input"),
        ("score backend.h5 test.h5 --trials key -o key/out", "cannot be written"),
        ("score backend.h5 test.h5 --trials key -o .", "cannot be written"),
        ("train-backend train.h5 -o out --scorer cosin", "Did you mean 'cosine'"),
        ("train-backend train.h5 -o out --set normalization.tpo=5", "Did you mean 'top'"),
        ("train-backend train.h5 -o out --set normalization.method=q", "Choose from: auto, none, z"),
        ("train-backend train.h5 -o out --set backend.normalization=as", "a section of its own"),
        ("train-backend train.h5 -o out --set ubm.components=5", "unknown section"),
        ("train-backend train.h5 -o out --set backend.transforms=lda:x", "lda:DIM"),
        ("train-backend train.h5 -o out --dev train.h5", "share the speakers"),
        ("train-backend train.h5 train.h5 -o out", "more than once"),
        ("eval scores --key scores", "neither the first nor the last"),
        ("eval scores --key key --p-target half", "--p-target takes numbers"),
        ("eval scores --key key --report scores", "also an input"),
        ("calibrate scores --key key -o out --held-out out", "two outputs"),
        ("run nothing -o out --train train.h5", "unknown recipe"),
        ("verify backend.h5 a.wav b.wav", "System is needed"),
    ],
)
def test_mistakes_exit_2_with_one_message_and_change_nothing(cli, here, scored, command, message):
    before = {path: path.read_bytes() for path in here.iterdir()}
    assert message in cli.fails(command, "-q")
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_an_input_that_is_only_pointed_to_is_safe_too(cli, here, scored):
    cli("convert test.h5 -o test.scp")
    assert "also an input" in cli.fails("convert test.scp -o test.ark --text")


def test_submission_formats_keep_the_trials_order(cli, here, scored):
    (here / "blind").write_text("t0003-00020.wav t0000-00001.wav\nt0000-00000.wav t0000-00001.wav\n")
    cli("score backend.h5 test.h5 --trials blind --format voxsrc -o out")
    lines = [line.split(" ", 1) for line in (here / "out").read_text().splitlines()]
    assert [line[1] for line in lines] == (here / "blind").read_text().splitlines()
    assert float(lines[0][0]) < float(lines[1][0])


def test_a_calibration_refuses_scores_on_another_scale(cli, scored):
    cli("train-backend train.h5 --scorer cosine -o cosine.h5")
    cli("score cosine.h5 test.h5 --trials key -o cosines")
    cli("calibrate cosines --key key -o calibration.h5 --held-out validated")
    assert "Taking cosines as the system trained as cosines" in cli("apply calibration.h5 cosines -o llrs").stderr
    assert (
        pairs(vb.read_scores("llrs").trials)
        == pairs(vb.read_scores("validated").trials)
        == pairs(vb.read_trials("key"))
    )
    assert "another scale" in cli.fails("apply calibration.h5 scores -o out")


def test_plda_reports_its_em_curve_beside_joint_bayesians(cli, scored):
    _, plda, joint = cli("train-backend train.h5 --scorer plda --set scorer.rank=4 -o out").stdout.splitlines()
    assert float(plda.split()[-1]) < float(joint.split()[-1])


def test_identify(cli, here, scored):
    (here / "enroll").write_text(
        "".join(f"t{k:04d} t{k:04d}-{6 * k:05d} t{k:04d}-{6 * k + 1:05d}\n" for k in range(15))
    )
    assert (
        "Strangers accepted"
        in cli("identify backend.h5 test.h5 --enroll enroll --top 2 --threshold 0 -o ranking").stdout
    )
    assert len((here / "ranking").read_text().splitlines()) == 1 + 2 * (120 - 30)
    result = json.loads(cli("identify backend.h5 test.h5 --enroll enroll --json").stdout)
    assert 0.5 < result["top1"] < result["top5"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = [], "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_text_as_text(cli, here, scored):
    hostile = "<script>alert(1)</script>"
    for name, copy in (("scores", "<b>$\\x$&"), ("key", "key2")):
        (here / copy).write_text((here / name).read_text().replace("t00", hostile))
    cli("eval", here / "<b>$\\x$&", "--key key2 --report report.html --replicates 50")
    page = Page(here / "report.html")
    assert page.tags.count("img") == 4
    assert not {"script", "b", "link"} & set(page.tags)
    assert all(source.startswith("data:") for source in page.sources)
    assert all(
        part in page.text for part in (hostile, "<b>$\\x$&", "bootstrap over 20 speakers", "Highest non-target scores")
    )


def test_compare_ranks_and_saves_the_winner(cli, here, scored):
    lines = cli("compare train.h5 --dev test.h5 --dev-key key -o ranked").stdout.splitlines()
    assert len([line for line in lines if "%" in line and "[" in line]) == 16
    cli("score ranked/backend.h5 test.h5 --trials key -o best")
    assert f"{json.loads(cli('eval best --key key --json').stdout)['min_cllr']:.4f}" in lines[1]
    assert "cosine + AS-norm" in Page(here / "ranked/report.html").text
    assert (
        json.loads(cli("eval best --against scores --key key --json --replicates 50").stdout)["against"]["min_cllr"][
            "value"
        ]
        <= 0
    )


def test_light_commands_load_no_heavy_library(cli, scored):
    cli("calibrate scores --key key -o calibration.h5")
    for command, banned in (
        ("--help", "numpy pyarrow"),
        ("score backend.h5 test.h5 --trials key -o out", ""),
        ("apply calibration.h5 scores -o out", "numba"),
        ("eval scores --key key", "numba"),
    ):
        log = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "voxbayes", *command.split()],
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
        assert "typer" in imported
        assert not imported & {"sklearn", "torch", "matplotlib", "soundfile", *banned.split()}
