"""A study in words: the verdict, the summary that closes a run, and the table of trials."""

from collections.abc import Sequence

from rich.text import Text

from hpo.search.records import Comparison, OtherMetric
from hpo.study.view import RealFigures, SettingValue, StudyView, TrialView
from hpo.views.terminal import words

GAIN_DIGITS = 3

_VERDICT_STYLES = {
    "improved": "bold green",
    "inconclusive": "bold yellow",
    "keep_baseline": "bold",
    "unconfirmed": "bold yellow",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
"""The style of a diff's line, by its first character."""


def verdict(view: StudyView) -> Text:
    """The verdict, and what it rests on."""
    lines = [_meaning(view)]
    if view.confirmation and view.comparison:
        gain = _gain(view.metric.name, view.comparison)
        if view.verdict == "keep_baseline":
            gain = f"Trial {view.confirmation.trial} was tested, and did not beat it. {gain}"
        lines.append(gain)
        lines += _other_metrics(view.confirmation.other_metrics)
    if view.real_trainer:
        lines.append(_on_real_trainer(view, view.real_trainer))
    if view.confirmation and view.confirmation.reason:
        lines.append(f"Why: {view.confirmation.reason}.")
    if view.winner and not view.winner.is_baseline and "batch_size" in view.winner.settings:
        size = view.winner.settings["batch_size"]
        lines.append(f"Train it with batch_size {size}, which its schedule is fitted to.")
    if view.stand_in:
        lines.append(words.stand_in(view.stand_in))
    explanation = words.harmless("\n".join(lines))
    return Text.assemble((view.verdict, _VERDICT_STYLES[view.verdict]), ": ", explanation)


def facts(view: StudyView) -> list[str]:
    """What the search found besides its winner, one line for each fact."""
    counts = [f"{count} {state}" for state, count in view.counts.items() if count]
    overview = f"Trials: {', '.join(counts) or 'none finished'}."
    if view.winner and view.winner.is_baseline:
        value = words.number(view.winner.value) or "none"
        overview += f" In the search, the baseline had {view.metric.name} {value}."
    elif view.winner and view.baseline:
        before = words.number(view.baseline.value) or "none"
        after = words.number(view.winner.value) or "none"
        overview += f" In the search, {view.metric.name} {before} -> {after}."
    lines = [overview]
    reasons = [trial.reason for trial in view.finished if trial.reason]
    if reasons and not view.winner:
        lines.append(f"The first to go wrong: {reasons[0].splitlines()[0]}")
    if view.findings and view.findings.mattered:
        shares = [f"{name} ({share:.0%})" for name, share in view.findings.mattered.items()]
        lines.append(f"What mattered: {', '.join(shares)}.")
    for edge in view.edges:
        lines.append(f"On an edge: {edge}. A wider range in search may do better.")
    return lines


def closing(view: StudyView) -> Text:
    """What a run ends with: the winner's diff, the facts and the verdict."""
    text = Text()
    for line in words.harmless(view.diff).splitlines(keepends=True):
        text.append(line, _DIFF_STYLES.get(line[0], ""))
    if view.diff:
        text.append("\n")
    for fact in facts(view):
        text.append(words.harmless(fact) + "\n")
    return text + verdict(view)


def caveats(view: StudyView, trial: TrialView) -> list[str]:
    """What to know before using a trial that was chosen by its number, and has no verdict."""
    lines = []
    if view.stand_in:
        lines.append(words.stand_in(view.stand_in))
    if trial.value is None:
        lines.append(f"Trial {trial.number} did not complete: it is {trial.state or 'unfinished'}.")
    return lines


def details(view: StudyView, trial: TrialView) -> str:
    """A trial's settings other than the main ones, and any remarks on it."""
    settings = _settings_in_column_order(view, trial)
    others = {name: value for name, value in settings.items() if not words.is_main(name)}
    parts = words.assignments(others)
    if trial.is_baseline:
        parts.append("(baseline)")
    if trial.reason:
        parts.append(f"({trial.reason.splitlines()[0]})")
    return " ".join(parts)


def table(view: StudyView) -> str:
    """The trials in plain columns."""
    rows = [["trial", "state", view.metric.name, "seconds", "settings"]]
    rows += [_cells(view, trial) for trial in view.rows]
    return words.columns(rows)


def ending(view: StudyView, trial: TrialView) -> str:
    """How a trial ended, as one sentence. Its `reason` has the details."""
    after = f"after {trial.rounded_seconds:.1f} s"
    if trial.value is not None:
        result = f"It reached {view.metric.name} {words.number(trial.value)} {after}."
        baseline_value = view.trials[0].value
        if trial.is_baseline or baseline_value is None:
            return result
        return f"{result} The baseline reached {words.number(baseline_value)}."
    match view.state_of(trial):
        case "running":
            return "Its curve and its log grow as it trains."
        case "interrupted":
            return "The run ended before this trial did. It runs again when the study is resumed."
        case "stopped" if not trial.reason:
            return f"It was stopped early {after}, as it was too far behind the best trials."
        case "stopped":
            return f"It was stopped {after}."
        case state:
            return f"It {state} {after}."


def gain_with_interval(comparison: Comparison) -> str:
    """The gain of a comparison, and how sure that is."""
    gain = words.number(comparison.gain, GAIN_DIGITS)
    low, high = (words.number(end, GAIN_DIGITS) for end in comparison.interval)
    return f"{gain} ({comparison.level:.0%} interval {low} to {high})"


def _meaning(view: StudyView) -> str:
    """What the verdict means for the user's config."""
    if view.winner is None:
        return "no trial is complete."
    winner = f"trial {view.winner.number}"
    match view.verdict:
        case "improved":
            return f"{winner} beats the baseline."
        case "inconclusive":
            has_reason = view.confirmation and view.confirmation.reason
            doubt = "that is not proven" if has_reason else "within the noise"
            return f"{winner} is ahead of the baseline, but {doubt}."
        case "keep_baseline":
            return "your config stays as it is."
        case "unconfirmed" if view.winner.is_baseline:
            return "no trial has beaten your config so far."
        case "unconfirmed":
            return f"{winner} was best in the search, but has not been tested on fresh runs."


def _on_real_trainer(view: StudyView, figures: RealFigures) -> str:
    """The real trainer's figures as one sentence."""
    values = (
        [figures.baseline] if view.winner is view.baseline else [figures.baseline, figures.best]
    )
    shown = " -> ".join(words.number(value) or "none" for value in values)
    return f"On the real trainer, in one run on all evaluation rows: {view.metric.name} {shown}."


def _gain(metric_name: str, comparison: Comparison) -> str:
    """A comparison as one sentence."""
    before = words.number(comparison.baseline)
    after = words.number(comparison.finalist)
    tested_on = f"{comparison.seeds} fresh seeds"
    if comparison.unseen_rows:
        tested_on += " and rows that the search never saw"
    gain = gain_with_interval(comparison)
    return f"{metric_name} {before} -> {after} on {tested_on}: a gain of {gain}."


def _other_metrics(metrics: Sequence[OtherMetric]) -> list[str]:
    """A sentence on the metrics that were not tuned, and one on those that clearly fell."""
    changes = [
        f"{metric.name} {words.number(metric.baseline)} -> {words.number(metric.finalist)}"
        for metric in metrics
    ]
    lines = [f"Other metrics: {', '.join(changes)}."] if changes else []
    worse = [metric.name for metric in metrics if metric.is_worse]
    if worse:
        lines.append(f"Clearly worse than with your config: {', '.join(worse)}.")
    return lines


def _cells(view: StudyView, trial: TrialView) -> list[str]:
    main_values = words.main_values(_settings_in_column_order(view, trial))
    settings = " ".join([*main_values, details(view, trial)])
    return [
        str(trial.number),
        str(trial.state),
        words.number(trial.value),
        f"{trial.rounded_seconds:.1f}",
        settings.strip(),
    ]


def _settings_in_column_order(view: StudyView, trial: TrialView) -> dict[str, SettingValue]:
    all_names = view.setting_names if trial.state else trial.settings
    names = [name for name in all_names if trial.settings.get(name) is not None]
    return {name: trial.settings[name] for name in names}
