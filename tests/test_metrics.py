import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr
from scipy.stats import norm

import voxbayes as vb


def measure(targets, nontargets, **options):
    return vb.evaluate(np.r_[targets, nontargets], np.arange(len(targets) + len(nontargets)) < len(targets), **options)


def scored(values, labels, **conditions):
    names = np.arange(len(values))
    return vb.Scores(vb.Trials.from_ids(names, names + 10**6, labels, **conditions), np.array(values, float))


@pytest.mark.parametrize(
    ("targets", "nontargets", "interpolated", "hull"),
    [
        ([2, 5, 7], [1, 3, 4, 6], 1 / 3, 0.3),
        ([1, 2, 2, 3], [0, 1, 2, 2], 0.375, 0.375),
        ([0, 0], [0, 0], 0.5, 0.5),
        ([0, 1], [2, 3], 1, 0.5),
        ([2, 3], [1], 0, 0),
    ],
)
def test_eer_vectors(targets, nontargets, interpolated, hull):
    assert measure(targets, nontargets).eer == pytest.approx(interpolated)
    assert measure(targets, nontargets, eer="hull").eer == pytest.approx(hull)


NIST_VALUES = [6, 0.5, 4.8, 0, -1, -2.5, 7, 5.6, 5, -2, 3.5, 1]
NIST_LABELS = [1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0]


def test_nists_vector():
    result = vb.evaluate(scored(NIST_VALUES, NIST_LABELS, part=[1] * 6 + [2] * 6), by="part")
    assert (result.eer, result.min_cprimary, result.act_cprimary) == pytest.approx((1 / 3, 1 / 3, 26 / 3))
    equalized = result.equalized
    assert (equalized.eer, equalized.min_cprimary, equalized.act_cprimary) == pytest.approx((0.375, 0.375, 6.625))
    assert [(c.values, c.targets, c.nontargets) for c in result.conditions] == [
        ({"part": "1"}, 2, 4),
        ({"part": "2"}, 4, 2),
    ]


def test_spellings_of_one_condition_are_one_partition():
    result = vb.evaluate(scored(NIST_VALUES, NIST_LABELS, part=["Child", "child"] * 3 + ["3", "3.0"] * 3), by="part")
    assert [condition.values["part"] for condition in result.conditions] == ["3", "Child"]


def test_presets_leave_out_what_the_official_scorers_do():
    columns = {
        "gender": ["m"] * 6 + ["f"] * 8,
        "phone_num_match": ["N"] * 12 + ["Y", "N"],
        "data_source": ["cmn2"] * 13 + ["vast"],
    }
    result = vb.evaluate(scored([*NIST_VALUES, 99, 99], [*NIST_LABELS, 0, 0], **columns), preset="sre18")
    assert (result.left_out, result.equalized.act_cprimary) == pytest.approx((2, 6.625))
    result = vb.evaluate(scored([*NIST_VALUES, 99], [*NIST_LABELS, 0], num_enroll_segs=[1] * 12 + [3]), preset="sre21")
    assert (result.left_out, list(result.min_dcf)) == (1, [0.01, 0.05])


def test_voxsrc_2023s_published_figures(shared):
    folder = shared / "reference" / "voxsrc2023"
    scores, key = vb.read_scores(folder / "scores.txt"), vb.read_trials(folder / "trials.txt")
    result = vb.evaluate(scores, key, preset="voxsrc")
    assert (f"{result.eer:.3%}", f"{result.min_dcf[0.05]:.4f}") == ("4.095%", "0.2142")
    assert result.min_dcf[0.05] == pytest.approx(0.214243, abs=1e-6)
    assert vb.evaluate(scores, key, eer="hull").eer == pytest.approx(0.040728, abs=1e-6)


tied = st.lists(st.integers(-12, 12).map(lambda value: value / 2), min_size=1, max_size=30)


@given(tied, tied)
def test_against_llreval_and_brute_force(targets, nontargets):
    targets, nontargets = np.array(targets), np.array(nontargets)
    result = measure(targets, nontargets, eer="hull", p_target=[0.5, 0.1, 0.9])
    with np.errstate(all="ignore"):
        expected = tarnon_2_eer_cllr_mincllr(targets, nontargets)
    assert (result.eer, result.cllr, result.min_cllr) == pytest.approx(expected, abs=1e-5)
    for p in (0.5, 0.1, 0.9):
        costs = [
            (p * np.mean(targets < t) + (1 - p) * np.mean(nontargets >= t)) / min(p, 1 - p)
            for t in (np.log((1 - p) / p), *np.arange(-7, 7, 0.5))
        ]
        assert (result.act_dcf[p], result.min_dcf[p]) == pytest.approx((costs[0], min(costs)))


@given(tied, tied, st.integers(0, 99))
def test_order_does_not_matter_and_one_partition_changes_nothing(targets, nontargets, seed):
    values = np.r_[targets, nontargets]
    labels = np.arange(len(targets) + len(nontargets)) < len(targets)
    order = np.random.default_rng(seed).permutation(len(values))
    result = vb.evaluate(scored(values[order], labels[order], part=["a"] * len(values)), by="part")
    assert result.pooled.flat() == measure(targets, nontargets).pooled.flat()
    assert result.equalized.flat() == pytest.approx(result.pooled.flat())


def speaker_scores(rng, speakers=40, gap=3.0):
    """Scores with a speaker effect on targets and one on each side of non-targets; each class has unit variance."""
    a, b = np.triu_indices(speakers, 1)
    own = np.repeat(np.arange(speakers), 12)
    sheep = 0.6 * rng.standard_normal(speakers)
    wolf = 0.35 * rng.standard_normal(speakers)
    values = np.r_[
        gap + sheep[own] + 0.8 * rng.standard_normal(len(own)),
        wolf[a] + wolf[b] + np.sqrt(0.755) * rng.standard_normal(len(a)),
    ]
    enroll, test = np.r_[own, a], np.r_[own * 12 + np.arange(len(own)) % 12, b * 12]
    key = vb.Trials.from_ids(np.char.add("m", enroll.astype(str)), test, np.arange(len(values)) < len(own))
    return vb.Scores(key, values)


def test_intervals_cover_the_truth():
    rng, truth = np.random.default_rng(0), norm.cdf(-1.5)
    with vb.using(jobs=1):
        intervals = [vb.evaluate(speaker_scores(rng), replicates=150, p_target=0.5).intervals for _ in range(100)]
    for name, value in (("eer", truth), ("min_dcf(0.5)", 2 * truth)):
        assert 0.9 <= np.mean([found[name].low <= value <= found[name].high for found in intervals]) <= 0.99


def test_paired_test_sees_a_gain_that_separate_intervals_hide():
    rng = np.random.default_rng(1)
    first = speaker_scores(rng)
    better = vb.Scores(first.trials, first.values + 0.3 * first.trials.target)
    one, other = (vb.evaluate(scores, replicates=200) for scores in (first, better))
    assert other.intervals["eer"].high > one.intervals["eer"].low
    assert "40 speakers (taken to be the connected components" in str(one)
    difference = vb.paired_test(first, better.take(rng.permutation(len(first))), replicates=200)["eer"]
    assert difference.interval.low > 0
    assert difference.p_value < 0.05
    assert vb.paired_test(first, first, replicates=50)["eer"] == (0, (0, 0), 1)


def test_faulty_keys_and_scores_give_no_number():
    key = vb.Trials.from_ids(["a", "a", "b"], ["x", "y", "x"], [1, 0, 0])
    scores = vb.Scores(key, np.arange(3.0))
    for message, call in {
        "0 target and 2 non-target": lambda: vb.evaluate(scores, key.take([1, 2])),
        "'a y' are NaN": lambda: vb.evaluate([0, np.nan, 1], key),
        "more than once.*'b x'": lambda: vb.evaluate(vb.Scores(key.take([0, 1, 2, 2]), np.arange(4.0)), key),
        "1 of 3 trials have no score: 'b x'": lambda: vb.evaluate(scores.take([0, 1]), key),
        "no labels": lambda: vb.evaluate(scores, vb.Trials.from_ids(["a"], ["x"])),
        "labels must be": lambda: vb.evaluate([1, 2], ["target", "nontarget"]),
        "no column 'age'": lambda: vb.evaluate(scores, by="age"),
        "between 0 and 1": lambda: vb.evaluate(scores, p_target=5),
    }.items():
        with pytest.raises(vb.InputError, match=message):
            call()


@given(tied, tied, st.sampled_from([np.float32, np.float64]), st.sampled_from([1, 1e-7, 1e9]))
def test_thresholds_give_their_errors_and_are_the_best(targets, nontargets, dtype, scale):
    targets, nontargets = (np.array(scores, dtype) * scale for scores in (targets, nontargets))
    result = measure(targets, nontargets, p_target=[0.5, 0.1], false_accept=[0, 0.2])
    points = result.thresholds
    for threshold, *rates in points.values():
        assert rates == pytest.approx([np.mean(targets < threshold), np.mean(nontargets >= threshold)])
    every = np.array([[np.mean(targets < t), np.mean(nontargets >= t)] for t in (*targets, *nontargets, np.inf)])
    assert max(points["eer"][1:]) == pytest.approx(every.max(axis=1).min())
    for p in (0.5, 0.1):
        assert np.dot(points[f"min_dcf({p})"][1:], [1, (1 - p) / p]) == pytest.approx(result.min_dcf[p])
    for rate in (0, 0.2):
        assert points[f"false_accept({rate})"].false_accept <= rate
        assert points[f"false_accept({rate})"].miss == pytest.approx(every[every[:, 1] <= rate, 0].min())


def test_equalized_thresholds_give_the_equalized_costs():
    result = vb.evaluate(scored(NIST_VALUES, NIST_LABELS, part=[1] * 6 + [2] * 6), by="part")
    assert result.thresholds["equalized.min_dcf(0.01)"] == pytest.approx((4.9, 0.375, 0))
    assert result.thresholds["min_dcf(0.01)"] == pytest.approx((4.9, 1 / 3, 0))


def test_sre24():
    columns = {"gender": ["m"] * 6 + ["f"] * 6, "source_type_match": ["Y"] * 12, "language_match": ["N"] * 12}
    result = vb.evaluate(scored(NIST_VALUES, NIST_LABELS, **columns), preset="sre24")
    assert (list(result.min_dcf), result.equalized.act_cprimary) == ([0.01, 0.005], pytest.approx(6.625))


@pytest.mark.parametrize("eer", ["interpolated", "hull"])
def test_distances_get_a_hint_about_their_sign(eer):
    assert "negate distances" in str(measure([0, 1, 3], [2, 4, 5], eer=eer))
    assert "negate distances" not in str(measure([2, 4, 5], [0, 1, 3], eer=eer)) + str(measure([0], [0], eer=eer))


def test_intervals_stay_within_what_a_measure_can_be():
    intervals = vb.evaluate(speaker_scores(np.random.default_rng(0), 20, gap=1), replicates=100).intervals
    assert min(low for low, _ in intervals.values()) >= 0
    assert max(high for name, (_, high) in intervals.items() if name.startswith(("min_", "eer"))) == 1


def test_no_errors_seen_is_not_no_errors():
    intervals = vb.evaluate(speaker_scores(np.random.default_rng(0), 6, gap=20), replicates=20).intervals
    assert intervals["eer"] == pytest.approx((0, 3 / 15))
    assert intervals["min_dcf(0.01)"] == pytest.approx((0, 3 / 15))
    assert intervals["min_cllr"].high > 0.5


def test_cllrs_interval_covers_the_truth_with_few_speakers():
    """Plain percentiles fall well short here."""
    rng, gap = np.random.default_rng(0), 5.0
    truth = norm.expect(lambda x: np.logaddexp(0, -gap * (x + gap / 2))) / np.log(2)
    covered = []
    with vb.using(jobs=1):
        for _ in range(100):
            raw = speaker_scores(rng, 15, gap)
            ratios = vb.Scores(raw.trials, gap * (raw.values - gap / 2))
            low, high = vb.evaluate(ratios, replicates=60, p_target=0.5).intervals["cllr"]
            covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_eval_prints_thresholds(cli, here):
    (here / "scores").write_text("a x 0.3\na y 0.1\nb x 0.2\nb y 0.9\n")
    (here / "key").write_text("a x target\na y nontarget\nb x nontarget\nb y target\n")
    printed = cli("eval scores --key key --false-accept 0.5 --report page.html").stdout
    assert "False accepts at most 50% 0.15 0.000% 50.000%" in " ".join(printed.split())
    assert "<td>EER (interpolated)</td><td>0.25</td>" in (here / "page.html").read_text()
    thresholds = json.loads(cli("eval scores --key key --json").stdout)["thresholds"]
    assert thresholds["eer"] == {"threshold": 0.25, "miss": 0, "false_accept": 0}
    assert "Give the key with --key" in cli.fails("eval scores")
    assert "is a fraction" in cli.fails("eval scores --key key --false-accept 1")
