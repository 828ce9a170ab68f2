"""The verdict in words, the closing summary, and the table of trials."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from hpo.study.results import Results
from hpo.views.terminal import words
from hpo.views.terminal.words import number

_COLOURS = {
    "improved": "bold green",
    "inconclusive": "bold yellow",
    "keep_baseline": "bold",
    "unconfirmed": "bold yellow",
}


def verdict(results: Results) -> Text:
    """The verdict, and what it rests on."""
    test, best, metric = results.test, results.best, results.setup.metric
    trial = test.get("trial", best and best.number)
    unproven = "within the noise" if "gain" in test else "that is not proven"
    meaning = {
        "improved": f"trial {trial} beats the baseline.",
        "inconclusive": f"trial {trial} is ahead of the baseline, but {unproven}.",
        "keep_baseline": "your config stays as it is.",
        "unconfirmed": f"trial {trial} was best in the search, but has not been tested on fresh runs."
        if best
        else "no trial is complete.",
    }
    lines = [meaning[results.verdict]]
    if "gain" in test:
        gain, low, high = (number(value, 3) for value in (test["gain"], *test["interval"]))
        rows = " and rows that the search never saw" * test["unseen_rows"]
        lines.append(
            f"{metric} {number(test['baseline'])} -> {number(test['finalist'])} on {test['seeds']} fresh seeds{rows}: "
            f"a gain of {gain} ({test['level']:.0%} interval {low} to {high})."
        )
    elif "reason" in test:
        lines.append(f"Why: {test['reason']}.")
    if results.setup.stand_in:
        lines.append(words.stand_in(results.setup.stand_in))
    return Text.assemble(
        (results.verdict, _COLOURS[results.verdict]), ": ", words.harmless("\n".join(lines))
    )


def facts(results: Results) -> list[str]:
    """What the search found, besides its winner."""
    summary = results.summary()
    counts = (
        ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
        or "none finished"
    )
    values = [number(summary[side]["value"]) or "none" for side in ("baseline", "best")]
    lines = [
        f"Trials: {counts}."
        + f" In the search, {results.setup.metric} {' -> '.join(values)}." * bool(results.best)
    ]
    reasons = [record.outcome.reason for record in results.store.finished if record.outcome]
    if not results.best and any(reasons):
        lines.append(f"The first to go wrong: {next(filter(None, reasons)).splitlines()[0]}")
    return lines + [
        f"On an edge: {edge}. A wider range in search may do better."
        for edge in summary["edges"] or ()
    ]


def closing(results: Results) -> Text:
    text = Text()
    for line in words.harmless(results.diff(results.trial(None))).splitlines(keepends=True):
        text.append(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[0], ""))
    return (
        text
        + words.harmless("\n".join([""] * bool(text) + [*facts(results), ""]))
        + verdict(results)
    )


def details(row: Mapping[str, Any]) -> str:
    """Of a row of `Results.rows`: the settings that `words.brief` leaves out, and any remarks."""
    settings = list(row.items())[4:-1]
    rest = [
        f"{name}={number(value)}"
        for name, value in settings
        if value is not None and not words.is_main(name)
    ]
    remarks = ["baseline"] * (row["trial"] == 0) + (row["reason"] or "").splitlines()[:1]
    return " ".join([*rest, *(f"({remark})" for remark in remarks)])


def table(results: Results) -> str:
    """Plain columns, so that a wide row is never cut, and grep and less work on it."""
    rows = [["trial", "state", results.setup.metric, "seconds", "settings"]]
    for row in results.rows():
        main = words.brief(
            {
                name: value
                for name, value in row.items()
                if value is not None and words.is_main(name)
            }
        )
        cells = [str(row["trial"]), row["state"], number(row["value"]), f"{row['seconds']:.1f}"]
        rows.append([*cells, f"{main} {details(row)}".strip()])
    widths = [max(len(row[column]) for row in rows) for column in range(4)] + [0]
    return words.harmless(
        "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    )
