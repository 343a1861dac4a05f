"""Trials among recordings and their degraded copies, from which a calibration learns what each condition does.

A room, a line or a noise that two recordings share moves both vectors the same way, which looks like a shared voice.
Only different speakers under one and the same condition can show that, so such trials are a large part of the list.
"""

import numpy as np

from voxbayes.backend.drawing import gender_codes, occasions
from voxbayes.data.facts import Facts
from voxbayes.data.ids import as_text, categorize, in_turns, ranks_within
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.errors import InputError

CONDITION = "surroundings"  # a fact of the copies; those that share a value share their room, noise and line
NONTARGETS_PER_TARGET = 10
# Each pairing's share of the trials: two originals, one condition, an original and a copy, and two conditions.
_SHARES = (0.4, 0.3, 0.2, 0.1)
_ORIGINALS = 1500  # at most; the candidates grow with the square of the recordings
_LEAST_TURNS = 30
_LEAST_TARGETS = 500
_MOST_SEGMENTS = 4
_SEVERAL_SEGMENTS = 0.2  # of the models


def draw_field_trials(facts: Facts, targets: int, ratio: float = NONTARGETS_PER_TARGET) -> tuple[Trials, Enrollment]:
    """About so many target trials across sessions, each with `ratio` non-target trials within a gender.

    Every pairing has the same share of targets, so that a recording's quality never hints at the answer.
    """
    rng = np.random.default_rng(0)
    facts = _sample_originals(facts, rng)
    speaker, gender, occasion = facts.categories("speaker").codes, gender_codes(facts), occasions(facts)[0]
    condition = np.where(facts.known(CONDITION), categorize(facts.columns.get(CONDITION, facts.ids)).codes + 1, 0)

    # A model is a row of `members`, padded by repeats. The first are the recordings themselves, each pair taken once.
    members = _models(speaker, condition, occasion, rng)
    first = members[:, :1]
    open_pairs = (first < np.arange(len(facts))) | (np.arange(len(members)) >= len(facts))[:, None]
    same = speaker[first] == speaker
    shares_occasion = (occasion[members][:, :, None] == occasion).any(axis=1)
    classes = open_pairs & same & ~shares_occasion, open_pairs & ~same & (gender[first] == gender)
    copies = (condition[first] > 0).astype(np.int8) + (condition > 0)
    alike = condition[first] == condition
    pairings = copies == 0, (copies == 2) & alike, copies == 1, (copies == 2) & ~alike

    def evenly(pairs: np.ndarray) -> np.ndarray:
        """The speakers take turns, and stop once half of them have run out: a few must not set the threshold."""
        pairs = rng.permutation(pairs)
        owners = speaker[pairs % len(facts)]
        turns, counts = ranks_within(owners), np.bincount(owners)
        last = max(np.median(counts[counts > 0]), _LEAST_TURNS) if len(pairs) else 0
        return pairs[np.argsort(turns, kind="stable")[: np.count_nonzero(turns < last)]]

    candidates = [(evenly(np.flatnonzero(own & classes[0])), np.flatnonzero(own & classes[1])) for own in pairings]
    usable = [(own, share) for own, share in zip(candidates, _SHARES, strict=True) if all(map(len, own))]
    if not usable:
        raise InputError("trials cannot be drawn: that takes two speakers of one gender, one with two recordings.")
    ratio = min(ratio, max(len(others) / len(own) for (own, others), _ in usable))
    (own, _), share = usable[0]
    targets = min(targets, max(round(len(own) / share), _LEAST_TARGETS))  # or the copies would crowd out the originals
    chosen = []
    for (own, others), share in usable:
        count = max(1, int(min(share * targets, len(own), len(others) / ratio)))
        chosen += [own[:count], rng.choice(others, min(round(ratio * count), len(others)), replace=False)]
    i, j = np.divmod(np.sort(np.concatenate(chosen)), len(facts))

    names = as_text(f"{facts.ids[row[0]]} (model {number})" for number, row in enumerate(members))
    model, place = np.nonzero(np.diff(members, axis=1, prepend=-1) != 0)
    enrollment = Enrollment(names[model], facts.ids[members[model, place]])
    return Trials(Facts(names), Facts(facts.ids), i, j, same[i, j]).compact(), enrollment


def _sample_originals(facts: Facts, rng: np.random.Generator) -> Facts:
    """All copies, and as many originals of each speaker as there is room for."""
    copied = facts.known(CONDITION)
    originals = in_turns(rng.permutation(np.flatnonzero(~copied)), facts.categories("speaker").codes)
    return facts.take(np.r_[np.sort(originals[:_ORIGINALS]), np.flatnonzero(copied)])


def _models(speaker: np.ndarray, condition: np.ndarray, occasion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(models, most segments): every recording alone, then some with others of their speaker and condition."""
    cell = speaker.astype(np.int64) * (condition.max() + 1) + condition
    order = np.lexsort((rng.permutation(occasion.max() + 1)[occasion], cell))  # a session's recordings stay together
    starts = np.flatnonzero(cell[order][1:] == cell[order][:-1])
    starts = rng.permutation(starts)[: round(_SEVERAL_SEGMENTS * len(order))]
    ends = np.searchsorted(cell[order], cell[order][starts], side="right")
    lasts = np.minimum(starts + rng.integers(1, _MOST_SEGMENTS, len(starts)), ends - 1)
    several = order[np.minimum(starts[:, None] + np.arange(_MOST_SEGMENTS), lasts[:, None])]
    return np.vstack([np.repeat(np.arange(len(order))[:, None], _MOST_SEGMENTS, axis=1), several])
