"""Drawing held-out speakers and trials from labelled recordings."""

from collections.abc import Mapping

import numpy as np

from voxbayes.data.facts import NO_SPEAKER, Facts
from voxbayes.data.ids import categorize, ranks_within
from voxbayes.data.trials import Trials
from voxbayes.data.utterances import LOCATION
from voxbayes.errors import InputError, some

_DURATION_BANDS = 3
_MOST_HELD_OUT = 200  # speakers


def occasions(facts: Facts) -> tuple[np.ndarray, bool]:
    """Codes that must differ between the recordings of a target trial, and whether they stand for sessions."""
    if facts.known("session").all():
        speakers, sessions = facts.categories("speaker").codes, facts.categories("session").codes
        codes, pairs = categorize(speakers.astype(np.int64) * len(facts) + sessions)
        if np.count_nonzero(np.bincount(pairs // len(facts)) > 1) > 1:
            return codes, True
    if "copy_of" in facts:  # a degraded copy is no other occasion than its original
        return categorize(np.where(facts.known("copy_of"), facts["copy_of"], facts.ids)).codes, False
    return np.arange(len(facts)), False


def gender_codes(facts: Facts) -> np.ndarray:
    """All alike, unless every recording's gender is known."""
    return facts.categories("gender").codes if facts.known("gender").all() else np.zeros(len(facts), np.int32)


def occasion_counts(speakers: np.ndarray, occasion: np.ndarray) -> np.ndarray:
    """How many occasions each speaker has, from the codes of each recording."""
    return np.bincount(speakers[np.unique(occasion, return_index=True)[1]])


def testable_speakers(facts: Facts) -> np.ndarray:
    """The codes of the speakers that give target trials."""
    speakers, names = facts.categories("speaker")
    return np.flatnonzero((occasion_counts(speakers, occasions(facts)[0]) > 1) & (names != NO_SPEAKER))


def caveats(facts: Facts) -> list[str]:
    """How trials drawn from these recordings are easier than real ones."""
    found = []
    if not occasions(facts)[1]:
        found.append("no sessions tell recordings apart, so a target trial may lie within one session")
    if not facts.known("gender").all():
        found.append("genders are not known, so a non-target trial may cross them")
    return found


def draw_trials(
    facts: Facts,
    *,
    targets: int = 20_000,
    nontargets: int = 100_000,
    balance_durations: bool = False,
    enroll_where: Mapping[str, str] | None = None,
    test_where: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Trials:
    """A key for labelled recordings: targets across sessions and non-targets within a gender, where those are known.

    Args:
        facts: Of the recordings, with `speaker` and perhaps `session` and `gender`.
        targets: The most target trials.
        nontargets: The most non-target trials.
        balance_durations: Whether each pairing of short, middle and long recordings gets the same number of trials, as
            far as the data allows. The bands are equally wide in log duration.
        enroll_where: The facts that an enrolment recording must have, such as {"condition": "interview"}.
        test_where: The same for the test side.
        seed: Of the draw.
    """
    facts = facts.take(facts.complete("speaker") != NO_SPEAKER).without(*LOCATION)
    rng = np.random.default_rng(seed)
    speakers, _ = facts.categories("speaker")
    occasion, _ = occasions(facts)
    genders = gender_codes(facts)
    spare = 20 if balance_durations else 4  # candidates per trial, since some are filtered out

    sides = _rows_where(facts, enroll_where or {}), _rows_where(facts, test_where or {})

    def draw(group: np.ndarray, differ: np.ndarray, count: int) -> np.ndarray:
        if enroll_where or test_where:
            pairs = _pairs_between(group, *sides, spare * count, rng)
        else:
            pairs = _pairs_within(group, spare * count, rng)
        pairs = pairs[:, differ[pairs[0]] != differ[pairs[1]]]
        if balance_durations and pairs.size:
            return _balanced(pairs, facts.numbers("duration"), count)
        return pairs[:, :count]

    same, different = draw(speakers, occasion, targets), draw(genders, speakers, nontargets)
    if not different.size:
        different = draw(np.zeros_like(genders), speakers, nontargets)
    if not (same.size and different.size):
        raise InputError("trials cannot be drawn: that takes two speakers, one of them with two recordings.")
    i, j = np.hstack([same, different])
    order = np.lexsort((j, i))
    return Trials(facts, facts, i[order], j[order], order < same.shape[1]).compact()


def _pairs_within(group: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(2, count): distinct pairs of rows that share a group, in random order, found without listing them all."""
    sizes, members = np.bincount(group), np.argsort(group, kind="stable")
    totals = np.cumulative_sum(sizes * (sizes - 1) // 2, include_initial=True)
    picks = rng.choice(totals[-1], min(count, totals[-1]), replace=False)
    owner = np.searchsorted(totals, picks, side="right") - 1
    rank = picks - totals[owner]  # in a lower triangle, row by row
    later = ((1 + np.sqrt(1 + 8 * rank)) / 2).astype(np.intp)
    return members[(np.cumsum(sizes) - sizes)[owner] + np.stack([rank - later * (later - 1) // 2, later])]


def _rows_where(facts: Facts, wanted: Mapping[str, str]) -> np.ndarray:
    kept = np.ones(len(facts), bool)
    for name, value in wanted.items():
        kept &= facts[name] == value
        if not kept.any():
            raise InputError(f"no recording has the {name} {value!r}, only {some(dict.fromkeys(facts[name]))}.")
    return np.flatnonzero(kept)


def _pairs_between(
    group: np.ndarray, enroll: np.ndarray, test: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The same for one row of `enroll` and one of `test`. Two rows that could swap sides make one pair."""
    test = test[np.argsort(group[test], kind="stable")]
    firsts = np.searchsorted(group[test], group[enroll], side="left")
    ends = np.searchsorted(group[test], group[enroll], side="right")
    totals = np.cumulative_sum(ends - firsts, include_initial=True)
    picks = rng.choice(totals[-1], min(count, totals[-1]), replace=False)
    owner = np.searchsorted(totals, picks, side="right") - 1
    pairs = np.stack([enroll[owner], test[firsts[owner] + picks - totals[owner]]])
    mirrored = np.isin(pairs[0], test) & np.isin(pairs[1], enroll) & (pairs[0] > pairs[1])
    return pairs[:, ~mirrored]


def _balanced(pairs: np.ndarray, durations: np.ndarray, count: int) -> np.ndarray:
    shortest, longest = np.quantile(durations.clip(0.01), [0.02, 0.98])
    edges = np.geomspace(shortest, longest, _DURATION_BANDS + 1)[1:-1]
    bands = np.sort(np.digitize(durations, edges)[pairs], axis=0)
    cells, names = categorize(bands[0] * _DURATION_BANDS + bands[1])
    share = max(1, min(count // len(names), int(np.quantile(np.bincount(cells), 0.25))))
    return pairs[:, ranks_within(cells) < share]


def speaker_folds(facts: Facts, folds: int, seed: int = 0) -> np.ndarray:
    """Each recording's fold, or −1 if its speaker gives no target trial and so is never held out."""
    speakers, names = facts.categories("speaker")
    testable = np.random.default_rng(seed).permutation(testable_speakers(facts))
    fold = np.full(len(names), -1)
    fold[testable] = np.arange(len(testable)) % folds
    return fold[speakers]


def hold_out(facts: Facts, parts: int = 4) -> np.ndarray:
    """A mask of one in `parts` of the speakers that give target trials: at least two, and leaving at least two."""
    testable = len(testable_speakers(facts))
    if testable < 4:
        raise InputError(
            f"holding out speakers takes 4 who give target trials, and there are {testable}. "
            "Each needs two recordings, in different sessions if those are known."
        )
    return speaker_folds(facts, max(min(parts, testable // 2), testable // _MOST_HELD_OUT), seed=parts) == 0
