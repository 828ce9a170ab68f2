"""A capture, read from its folder and made ready to replay."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from hpo.easyrec.manifest import Manifest
from hpo.replay.graph import Graph
from hpo.replay.layout import Layout, Row
from hpo.replay.packing import Packer, rows_file
from hpo.replay.packs import packs_of

_LAYOUTS = "layouts.json"
_NAMED_ROWS = "named-rows.npz"
_LAYOUTS_BY_PHASE = TypeAdapter(dict[str, Layout])


class Phase(NamedTuple):
    """Training or evaluation: the graph, and the batches that stay on disk until they are read."""

    graph: Graph
    layout: Layout
    rows: Mapping[str, np.ndarray]

    def row(self, index: int) -> Row:
        return {storage: np.array(matrix[index]) for storage, matrix in self.rows.items()}


class Recording:
    """A captured pipeline. The first to open it packs its batches, so that needs the folder's lock.

    Attributes:
        packs: The variables, joined.
        named_rows: For each table, the ids that the data names, in order.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.model_validate_json((folder / "manifest.json").read_bytes())
        self._graphs = {phase: Graph(folder / f"{phase}.pb") for phase in ("train", "eval")}
        self.initializers = Graph(folder / "initial.pb")
        self.packs = packs_of(self.manifest, *self._graphs.values())
        self._variable_files = {
            variable.name: folder / f"variable-{index}.npy"
            for index, variable in enumerate(self.manifest.variables)
        }
        if not (folder / _LAYOUTS).exists():
            self._pack_batches()
        self.named_rows: dict[str, np.ndarray] = self.arrays(_NAMED_ROWS)
        layouts = _LAYOUTS_BY_PHASE.validate_json((folder / _LAYOUTS).read_bytes())
        self.training = self._phase("train", layouts["train"])
        self.evaluation = self._phase("eval", layouts["eval"])

    def arrays(self, file_name: str) -> dict[str, np.ndarray]:
        """The arrays of one of the capture's files, by name."""
        with np.load(self.folder / file_name) as arrays:
            return dict(arrays)

    def keys(self) -> np.ndarray:
        """The user or the session of each evaluation row, where the metric groups by them."""
        return np.asarray(np.load(self.folder / "keys.npy"))

    def first_value(self, variable: str) -> np.ndarray:
        """The value that a variable started from in the capture, with a table's named rows only."""
        return np.asarray(np.load(self._variable_files[variable]))

    def fingerprint(self) -> str:
        """A hash of the model's operations and of its variables' shapes."""
        operations = sorted(node.op for node in self.training.graph.nodes.values())
        shapes = [variable.shape for variable in self.manifest.variables]
        return hashlib.sha256(repr([operations, shapes]).encode()).hexdigest()

    def _phase(self, phase: str, layout: Layout) -> Phase:
        rows = {
            storage: np.load(rows_file(self.folder, phase, storage), mmap_mode="r")
            for storage in layout.widths
        }
        return Phase(self._graphs[phase], layout, rows)

    def _pack_batches(self) -> None:
        manifest = self.manifest
        packers = {
            phase: Packer(self.folder, phase, getattr(manifest, phase), graph, self.packs)
            for phase, graph in self._graphs.items()
        }
        is_named = {
            variable.name: np.zeros(variable.shape[0], bool)
            for pack in self.packs
            if pack.is_table
            for variable in pack.variables
        }
        for packer in packers.values():
            packer.survey(is_named)
        named_rows = {name: np.flatnonzero(flags) for name, flags in is_named.items()}
        np.savez(self.folder / _NAMED_ROWS, allow_pickle=False, **named_rows)
        for name, path in self._variable_files.items():
            # An optimizer's slot is named after its variable.
            rows = named_rows.get(name, named_rows.get(name.rpartition("/")[0]))
            if rows is not None:
                np.save(path, np.load(path, mmap_mode="r")[rows])
        outputs = list(manifest.metric.tensors.values())
        layouts = {phase: packer.write(named_rows, outputs) for phase, packer in packers.items()}
        (self.folder / _LAYOUTS).write_bytes(_LAYOUTS_BY_PHASE.dump_json(layouts))
