"""The files that a run leaves in its study's folder for the user."""

from hpo.files import write_text
from hpo.study.store import Store
from hpo.study.view import StudyView, view_of
from hpo.views import formats
from hpo.views.web import pages

TRIALS_CSV = "trials.csv"
SUMMARY = "summary.json"
BEST_CONFIG = "best.config"
REPORT = "report.html"


def write_results(store: Store) -> StudyView:
    """Writes all result files from one view of the study, and gives that view."""
    view = view_of(store)
    write_text(view.folder / TRIALS_CSV, formats.csv_text(view))
    write_text(view.folder / SUMMARY, formats.summary_json(view))
    if view.winner:
        write_text(view.folder / BEST_CONFIG, view.winner_text)
    write_text(view.folder / REPORT, pages.report(view))
    return view
