"""python tests/interval_coverage.py: how often the 95% intervals hold the truth, for docs/evaluation.md."""

import numpy as np
from scipy.stats import norm
from test_metrics import speaker_scores

import voxbayes as vb

SIMULATIONS = 200


def row(speakers, gap, rng):
    """The classes are unit Gaussians `gap` apart, so the true ratios and all true measures are known."""
    eer = norm.cdf(-gap / 2)
    cllr = norm.expect(lambda x: np.logaddexp(0, -gap * (x + gap / 2))) / np.log(2)
    truth = {"eer": eer, "min_dcf(0.5)": 2 * eer, "act_dcf(0.5)": 2 * eer, "cllr": cllr, "min_cllr": cllr}
    held = []
    for _ in range(SIMULATIONS):
        raw = speaker_scores(rng, speakers, gap)
        ratios = vb.Scores(raw.trials, gap * (raw.values - gap / 2))
        found = vb.evaluate(ratios, replicates=200, p_target=0.5).intervals
        held.append([found[name].low <= value <= found[name].high for name, value in truth.items()])
    return f"| {speakers} | {eer:.1%} | {' | '.join(f'{share:.0%}' for share in np.mean(held, axis=0))} |"


if __name__ == "__main__":
    print("| Speakers | True EER | EER | minDCF | actDCF | Cllr | minCllr |\n|---|---|---|---|---|---|---|")
    generator = np.random.default_rng(0)
    with vb.using(jobs=1):
        for size in ((40, 3), (15, 3), (20, 4), (10, 4), (15, 5)):
            print(row(*size, generator))
