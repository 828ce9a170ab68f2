"""SHIM: delete this module once hpo/api.py and the coordinator use the view model.

Results(store)         -> hpo.study.view.view_of(store): .verdict, .folder, .winner, .winner_text
.rows(), .summary()    -> hpo.views.formats.rows(view), hpo.views.formats.summary(view)
.write() + the report  -> hpo.views.result_files.write_results(store), which returns the view
closing(), fragment()  -> take the view
remember("findings")   -> store.findings = hpo.study.store.Findings(edges)
"""

from typing import Any

from hpo.study.store import Store
from hpo.study.view import view_of
from hpo.views import formats, result_files


class Results(Any):  # SHIM
    def __init__(self, store: Store) -> None:
        self.store, self.view = store, view_of(store)
        self.test = store.confirmation.to_json() if store.confirmation else {}
        self.verdict: str = self.view.verdict
        self.text = self.view.text_of

    def __getattr__(self, name: str) -> Any:
        return getattr(self.view, name)

    def trial(self, _: None) -> Any:
        return self.view.require_winner()

    def write(self) -> None:
        result_files.write_results(self.store)

    def summary(self) -> dict[str, Any]:
        return formats.summary(self.view)

    @property
    def rows(self) -> Any:
        view = self.view

        class Rows(list[Any]):
            def __call__(self) -> Any:
                return formats.rows(view)

        return Rows(view.rows)
