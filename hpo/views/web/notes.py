"""The notes that the dashboard shows beside a study and each of its trials, in Markdown."""

import re

from hpo.files import tail
from hpo.study.view import StudyView, TrialView
from hpo.views.terminal import summary, words
from hpo.views.web import report

_SHORTEST_FENCE = 3


def verdict_and_facts(view: StudyView) -> str:
    """The verdict, and what else the search found, as plain text."""
    return "\n".join([summary.verdict(view).plain, *summary.facts(view)])


def study_note(view: StudyView, study_url: str) -> str:
    """The advice, the verdict, the winner's diff, and a link to the report."""
    parts = [f"## {report.advice(view)}", _fenced(verdict_and_facts(view))]
    if view.diff:
        parts.append(_fenced(view.diff, "diff"))
    parts.append(f"[The report]({study_url}/report.html)")
    return "\n\n".join(parts)


def trial_note(view: StudyView, trial: TrialView, study_url: str) -> str:
    """Why a trial ended early, its optimizer, its diff, and the end of its log."""
    trial_url = f"{study_url}/{trial.number}"
    parts = []
    if trial.reason:
        parts.append(_fenced(trial.reason))
    parts.append(f"**Its optimizer** ([the whole file]({trial_url}.config))")
    parts.append(_fenced(view.blocks_of(trial)))
    if trial.changes:
        parts.append("**Against the baseline**")
        parts.append(_fenced(view.diff_of(trial), "diff"))
    log = view.log_of(trial)
    if log.is_file():
        parts.append(f"**The end of its log** ([all of it]({trial_url}.log))")
        parts.append(_fenced(tail(log)))
    return "\n\n".join(parts)


def _fenced(text: str, language: str = "text") -> str:
    """A text as a code block, with a fence that is longer than any run of backticks inside."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest_run + 1, _SHORTEST_FENCE)
    return f"{fence}{language}\n{words.harmless(text).rstrip()}\n{fence}"
