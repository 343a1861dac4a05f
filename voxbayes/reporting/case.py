"""One case, as a page for a court and as plain values: the ratio, what it rests on, and how it was validated.

It follows Morrison et al. 2021, "Consensus on validation of forensic voice comparison".
"""

import math
from typing import TYPE_CHECKING

from voxbayes.backend.calibration.validation import Validation
from voxbayes.core.files import PathLike
from voxbayes.reporting import plots
from voxbayes.reporting.page import Rows, figures, heading, now, paragraph, table, write_page
from voxbayes.system.system import System
from voxbayes.system.verdict import NEAR_BOUND, Verdict, as_ratio, toward_one
from voxbayes.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROPOSITIONS = {
    "same_speaker": "The speaker in the questioned recording is the known speaker.",
    "different_speakers": "The speaker in the questioned recording is someone else, from the reference population.",
}
_AMONG_VOICES = {
    "same_speaker": "One of the speakers in the questioned recording is the known speaker.",
    "different_speakers": "All speakers in the questioned recording are other people, from the reference population.",
}
_AVERAGED = (
    "The questioned recording was split into voices, and the ratio is the mean of theirs. The validation is that of "
    "single voices, and does not cover errors in the splitting. Listen to the stretches."
)
_QUALITY = {
    "duration": ("Length", "{:.1f} s"),
    "net_speech": ("Speech", "{:.1f} s"),
    "sample_rate": ("Sample rate", "{:,.0f} Hz"),
    "bandwidth": ("Bandwidth", "{:,.0f} Hz"),
    "snr": ("SNR", "{:.0f} dB"),
    "reverberation": ("Reverberation", "{:.0f} dB"),
    "clipping": ("Clipping", "{:.1%}"),
    "distortion": ("Distortion", "{:.2f}"),
}
_MEANING = (
    "The ratio weighs this evidence alone. It is not the probability of either proposition, which also depends on all "
    "else that is known. It holds only as far as the reference population and its recordings resemble the case."
)


def case_record(system: System, verdict: Verdict) -> dict[str, object]:
    """All that the page of `write_case_report` says on a `verdict` of this `system`, as values that JSON takes."""
    calibration = system.last_calibration if system.calibration else None
    return verdict.to_dict() | {
        "propositions": _propositions_of(verdict),
        "validation": calibration.validation_.to_dict() if calibration and calibration.validation_ else None,
        "credits": (calibration.population_.credits or None) if calibration else None,
        "fingerprint": system.fingerprint,
        "version": __version__,
        "date": now(),
    }


def write_case_report(path: PathLike, system: System, verdict: Verdict) -> None:
    """Write to `path` one self-contained HTML page on a `verdict` of this calibrated `system`."""
    calibration = system.last_calibration
    assert verdict.llr is not None
    parts = [paragraph(_finding(verdict.llr, verdict.digits, bool(verdict.voices)), "result"), paragraph(_MEANING)]
    parts += [paragraph(f"Outside the calibration: {warning}", "warning") for warning in verdict.warnings]
    propositions = [[name.replace("_", " ").capitalize(), text] for name, text in _propositions_of(verdict).items()]
    parts += [heading("Propositions"), table(propositions, header=False)]
    parts += [heading("Likelihood ratio"), table(_ratio_rows(verdict, verdict.llr), header=False)]
    parts += [paragraph(NEAR_BOUND)] if verdict.near_bound else []
    parts += [heading("Recordings"), *map(table, _recording_tables(verdict))]
    parts += [paragraph(_AVERAGED), table(_voice_rows(verdict))] if verdict.voices else []
    parts += [heading("Reference population"), paragraph(f"Calibrated on {verdict.population}.")]
    parts += [paragraph(text) for text in (verdict.caveat, calibration.population_.credits) if text]
    parts += [heading("Validation"), *_validation(calibration.validation_, verdict.llr)]
    made = [["System's fingerprint", system.fingerprint], ["Software", f"voxbayes {__version__}"], ["Date", now()]]
    write_page(path, "Comparison of voices", [*parts, heading("Provenance"), table(made, header=False)])


def _ratio(ratio: float, digits: int) -> str:
    """Such as 400, or 1/30."""
    times = toward_one(max(ratio, 1 / ratio), digits)
    return f"{'1/' if ratio < 1 < times else ''}{times:,g}" if times < 1e6 else f"{toward_one(ratio, digits):.0e}"


def _finding(llr: float, digits: int, has_voices: bool) -> str:
    times = _ratio(as_ratio(abs(llr)), digits)
    if times == "1":
        return "The evidence is about as probable under either proposition, and supports neither."
    if has_voices:
        more, less = ("one", "none") if llr > 0 else ("none", "one")
        return (
            f"The evidence is about {times} times more probable if {more} of the questioned voices is the known "
            f"speaker's than if {less} is."
        )
    more, less = ("the known speaker", "someone else") if llr > 0 else ("someone else", "the known speaker")
    return (
        f"The evidence is about {times} times more probable if the questioned speaker is {more} than if it is {less}."
    )


def _propositions_of(verdict: Verdict) -> dict[str, str]:
    return _AMONG_VOICES if verdict.voices else PROPOSITIONS


def _ratio_rows(verdict: Verdict, llr: float) -> Rows:
    def span(ends: tuple[float, float] | None, digits: int, meaning: str) -> str:
        return f"{_ratio(ends[0], digits)} to {_ratio(ends[1], digits)}, {meaning}" if ends else "not known"

    rows = [
        ["Same speaker against different speakers", _ratio(as_ratio(llr), verdict.digits)],
        ["Its logarithm to base 10", f"{llr / math.log(10):+.{verdict.digits}f}"],
        ["95% interval", span(verdict.interval, verdict.digits, "had other speakers of the population been drawn")],
        ["Bounds", span(verdict.bounds, 2, "which is all that so many reference speakers can support")],
    ]
    decision = verdict.decision()
    return [*rows, decision.split(": ")] if decision else rows


def _recording_tables(verdict: Verdict) -> list[Rows]:
    exhibits = verdict.recordings
    if not exhibits:
        return []
    roles = [*(f"Known {k + 1}" if len(exhibits) > 2 else "Known" for k in range(len(exhibits) - 1)), "Questioned"]
    shown = {name: form for name, form in _QUALITY.items() if name in exhibits[0].quality}
    files, quality = [["Role", "File", "SHA-256"]], [["Role", *(title for title, _ in shown.values())]]
    stretches = [["Role", "Seconds that were used"]]
    for role, own in zip(roles, exhibits, strict=True):
        files.append([role, f"{own.name}, channel {own.channel}" if own.channel else own.name, own.sha256])
        stretches.append([role, own.stretches or "all"])
        quality.append([role, *(form.format(own.quality[name]) for name, (_, form) in shown.items())])
    return [files, stretches, quality] if any(own.stretches for own in exhibits) else [files, quality]


def _voice_rows(verdict: Verdict) -> Rows:
    rows = [[voice.name, _ratio(as_ratio(voice.value), 1), voice.stretches] for voice in verdict.voices]
    return [["Voice", "Its own ratio", "Seconds"], *rows]


def _validation(validation: Validation | None, llr: float) -> list[str]:
    if validation is None:
        why = "Its speakers were too few to hold any out, or an earlier release stored it. Calibrate again."
        return [paragraph(f"This calibration carries no validation. {why}", "warning")]
    found, ranking, case = validation.to_dict(), validation.ranking, llr / math.log(10)

    def marked(axis: "Axes", place: float, label: str) -> None:
        axis.axvline(place, color="#b35806", linewidth=2, label=label)
        axis.legend(fontsize="small")

    def tippett(axis: "Axes") -> None:
        marked(plots.plot_tippett(ranking.scores, ranking.labels, axis=axis), case, "This case")

    def entropy(axis: "Axes") -> None:
        marked(plots.plot_ece(ranking.scores, ranking.labels, axis=axis), -case, "Prior that this case makes even")

    kinds = {"Same speaker (target)": "targets", "Different speakers (non-target)": "nontargets"}
    rates = [
        [title, f"{found[kind]:,}", f"{found[f'misleading_{kind}']:.2%}", f"{found[f'strongly_misleading_{kind}']:.2%}"]
        for title, kind in kinds.items()
    ]
    return [
        paragraph(
            f"Each of these comparisons got its ratio from a calibration that saw neither of its speakers. Their Cllr "
            f"is {found['cllr']:.2f}, where 0 is perfect and 1 is no help; perfectly calibrated, it would be "
            f"{found['min_cllr']:.2f}. They cover all of the population's conditions, not this case's alone."
        ),
        table([["Truth", "Comparisons", "Ratio points the wrong way", "By more than a hundredfold"], *rates]),
        figures({"Tippett plot": tippett, "Empirical cross-entropy": entropy}),
    ]
