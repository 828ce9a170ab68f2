"""A study's results, from its folder alone: the winner, the table of trials, and the files that hold them."""

import csv
import difflib
import io
import json
import textwrap
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from hpo.config import blocks, paths
from hpo.config.edit import apply
from hpo.config.scanner import Tree
from hpo.errors import InputError
from hpo.files import write_text
from hpo.job import LOG, State
from hpo.search.records import Record
from hpo.study.store import FORMAT, TRIALS, Store

STATES: tuple[State, ...] = ("complete", "stopped", "diverged", "failed")


class Results:
    """
    Attributes:
        test: What confirmation found, if it has run since the last trial.
        best: The trial that `best.config` holds. None until one is complete.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.setup = store, store.setup
        test = store.recall("verdict")
        self.test: dict[str, Any] = test if test and test["trials"] == len(store.finished) else {}
        self.verdict: str = self.test.get("verdict", "unconfirmed")
        self.best: Record | None = next(iter(store.ranked()), None)
        if self.test:
            self.best = store.records[0 if self.verdict == "keep_baseline" else self.test["trial"]]

    @cached_property
    def _base(self) -> Tree:
        return Tree(self.store.base_text)

    def trial(self, number: int | None) -> Record:
        """That trial, or the winner."""
        if number is None and self.best is None:
            raise InputError(f"{self.store.folder} has no complete trial yet, and so no winner.")
        if number is not None and not 0 <= number < len(self.store.records):
            raise InputError(
                f"{self.store.folder} has no trial {number}. It has 0 to {len(self.store.records) - 1}."
            )
        return self.best if number is None and self.best else self.store.records[number or 0]

    def text(self, record: Record) -> str:
        return apply(self._base, record.changes)

    def log(self, record: Record) -> Path:
        return self.store.folder / TRIALS / str(record.number) / LOG

    def blocks(self, record: Record) -> str:
        """Only the optimizer blocks: the inside of a single one, or each of several with its name."""
        tree = Tree(self.text(record))
        if self.setup.blocks == [""]:
            return tree.text
        nodes = [
            paths.nodes_at(tree.root, paths.resolve(tree, path)[0])[0] for path in self.setup.blocks
        ]
        bodies = [
            textwrap.dedent(tree.literal(node)[1:-1].replace("\r\n", "\n")).strip() + "\n"
            for node in nodes
        ]
        named = (
            f"{n.name} {{\n{textwrap.indent(body, '  ')}}}\n"
            for n, body in zip(nodes, bodies, strict=True)
        )
        return bodies[0] if len(bodies) == 1 else "".join(named)

    def diff(self, record: Record) -> str:
        name = Path(self.setup.config_path or "base.config").name
        # Split at line feeds alone, as `patch` does.
        before, after = (
            io.StringIO(text, "\n").readlines()
            for text in (self.store.base_text, self.text(record))
        )
        lines = difflib.unified_diff(before, after, name, name)
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for line in lines
        )

    def onto(self, edited: str, record: Record) -> str:
        """A later version of the base config, with the trial's changes. Refuses where both changed the same thing."""
        tree = Tree(edited)
        places = [paths.resolve(self._base, path)[0] if path else () for path in self.setup.blocks]
        # Whole lists, so that a new entry, which shifts the others, is noticed.
        places += [change.address for change in record.changes]
        repeated = [
            next((i for i, (_, index) in enumerate(place) if index is not None), None)
            for place in places
        ]
        places = [
            at if i is None else (*at[:i], (at[i][0], None))
            for at, i in zip(places, repeated, strict=True)
        ]
        places += [*blocks.length_addresses(self._base), *blocks.length_addresses(tree)]

        def differing(other: Tree) -> list[paths.Address]:
            contents = [
                [[t.content(n) for n in paths.nodes_at(t.root, at)] for t in (tree, other)]
                for at in places
            ]
            return [
                place for place, (now, then) in zip(places, contents, strict=True) if now != then
            ]

        if not differing(Tree(self.text(record))):
            return edited
        for place in differing(self._base):
            raise InputError(
                f"{paths.spell(place) or 'the block'} has changed since the study, and the winner was tuned for "
                "what it was. Run again, or write the winner to another file with -o."
            )
        return apply(tree, record.changes)

    def rows(self) -> list[dict[str, Any]]:
        """The finished trials, best first. Every row has every column."""
        finished = self.store.finished
        ranked = self.store.ranked() + [
            r for state in STATES[1:] for r in finished if r.outcome and r.outcome.state == state
        ]
        names = dict.fromkeys(name for record in finished for name in record.settings)
        return [
            {
                "trial": record.number,
                "state": outcome.state,
                "value": outcome.value,
                "seconds": round(outcome.seconds, 3),
            }
            | {name: record.settings.get(name) for name in names}
            | {"reason": outcome.reason or None}
            for record in ranked
            if (outcome := record.outcome)
        ]

    def csv(self) -> str:
        rows, file = self.rows(), io.StringIO()
        writer = csv.writer(file, lineterminator="\n")
        for cells in (
            rows[0] if rows else ("trial", "state", "value", "seconds"),
            *(row.values() for row in rows),
        ):
            # A spreadsheet would run text that starts like a formula.
            writer.writerow(
                f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c
                for c in cells
            )
        return file.getvalue()

    def summary(self) -> dict[str, Any]:
        setup, records = self.setup, self.store.records
        states = Counter(record.outcome.state for record in records if record.outcome)
        findings = self.store.recall("findings") or {}
        return {
            "format": FORMAT,
            "metric": {"name": setup.metric, "goal": "minimize" if setup.sign > 0 else "maximize"},
            "verdict": self.verdict,
            "best": {
                "trial": self.best and self.best.number,
                "value": self.best and self.best.value,
            }
            | {"settings": self.best and self.best.settings},
            "baseline": {"trial": 0, "value": records[0].value if records else None},
            "trials": {state: states[state] for state in STATES},
            "confirmation": {
                key: value for key, value in self.test.items() if key not in ("verdict", "trials")
            }
            or None,
            **{
                key: findings.get(key) if findings.get("trials") == states.total() else None
                for key in ("mattered", "edges")
            },
            **{
                key: getattr(setup, key)
                for key in ("steps", "proxy_steps", "seed", "stand_in", "device", "versions")
            },
        }

    def write(self) -> None:
        folder = self.store.folder
        write_text(folder / "trials.csv", self.csv())
        write_text(folder / "summary.json", json.dumps(self.summary(), indent=2) + "\n")
        if self.best:
            write_text(folder / "best.config", self.text(self.best))
