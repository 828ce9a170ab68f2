"""The verdict in words, the closing summary, and the table of trials."""

from rich.text import Text

from hpo.display import words
from hpo.display.words import number
from hpo.study.results import Results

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
    meaning = {
        "improved": f"trial {trial} beats the baseline.",
        "inconclusive": f"trial {trial} is ahead of the baseline, but within the noise.",
        "keep_baseline": "your config stays as it is.",
        "unconfirmed": f"trial {trial} was best in the search, but has not been tested on fresh runs."
        if best
        else "no trial is complete.",
    }
    lines = [meaning[results.verdict]]
    if "gain" in test:
        low, high = test["interval"]
        rows = " and rows that the search never saw" * test["unseen_rows"]
        lines.append(
            f"{metric} {number(test['baseline'])} -> {number(test['finalist'])} on {test['seeds']} fresh seeds{rows}: "
            f"a gain of {test['gain']:.3g} ({test['level']:.0%} interval {low:.3g} to {high:.3g})."
        )
    elif "reason" in test:
        lines.append(f"Why: {test['reason']}.")
    if results.setup.stand_in:
        lines.append(words.stand_in(results.setup.stand_in))
    return Text.assemble((results.verdict, _COLOURS[results.verdict]), ": ", words.harmless("\n".join(lines)))


def closing(results: Results) -> Text:
    summary, text = results.summary(), Text()
    for line in words.harmless(results.diff(results.trial(None))).splitlines(keepends=True):
        text.append(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[0], ""))
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    values = [number(summary[side]["value"]) or "none" for side in ("baseline", "best")]
    text.append(
        f"{chr(10) * bool(text)}Trials: {counts}. In the search, {results.setup.metric} {' -> '.join(values)}.\n"
    )
    if summary["mattered"]:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in list(summary["mattered"].items())[:4])
        text.append(f"What mattered (share of the variation in rank): {shares}.\n")
    for edge in summary["edges"] or ():
        text.append(f"On an edge: {edge}. A wider range in search may do better.\n")
    return text + verdict(results)


def table(results: Results) -> str:
    """Plain columns, so that a wide row is never cut, and grep and less work on it."""
    rows = [["trial", "state", results.setup.metric, "seconds", "settings"]]
    for row in results.rows():
        trial, state, value, seconds, *settings, reason = row.items()
        named = {name: value for name, value in settings if value is not None}
        rest = [
            f"{name}={number(value)}" for name, value in named.items() if name.rpartition("].")[2] not in words.MAIN
        ]
        marks = ["(baseline)"] * (trial[1] == 0) + [f"({reason[1].splitlines()[0]})" if reason[1] else ""]
        main = [words.brief(named)] if len(rest) < len(named) else []
        rows.append([str(trial[1]), state[1], number(value[1]), f"{seconds[1]:.1f}", " ".join(main + rest + marks)])
    widths = [max(len(row[column]) for row in rows) for column in range(4)] + [0]
    return words.harmless("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
