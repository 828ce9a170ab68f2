"""Turns the batches that were captured into the rows of `hpo.replay.layout`, on disk."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpo.easyrec.manifest import Batches, NotReplayableError
from hpo.replay.graph import Graph, inputs_of
from hpo.replay.layout import INTEGERS, IS_REGULAR, Layout, Slot
from hpo.replay.packs import Pack

MOST_DIMENSIONS = 8
"""An input of so few integers is taken for a shape, which regular batches must share."""
LEAST_REGULAR_SHARE = 0.5
"""With fewer regular batches, building the model for them does not pay, and none is flagged."""
SEGMENT_IDS = 2
"""The position of the segment ids among the inputs of a sparse segment reduction."""


class Column(NamedTuple):
    """One input over a chunk of batches: the shape in each, and all their values end to end."""

    shapes: np.ndarray
    values: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.shapes.prod(axis=1))


class Lookup(NamedTuple):
    """A node that reads rows of a table, and the index of the input that holds its ids."""

    pack: int
    table: str
    tensor: str
    source: int


def rows_file(folder: Path, phase: str, storage: str) -> Path:
    """The file that holds a phase's rows of one type."""
    return folder / f"{phase}-{storage}.npy"


class Packer:
    """Packs the batches of one phase, `train` or `eval`. It holds one chunk at a time."""

    def __init__(
        self, folder: Path, phase: str, batches: Batches, graph: Graph, packs: Sequence[Pack]
    ) -> None:
        self._folder, self._phase, self._batches = folder, phase, batches
        self._graph, self._packs = graph, packs
        sources = {each.name: index for index, each in enumerate(batches.inputs)}
        self._lookups = [
            Lookup(index, variable.name, f"{node.name}:0", sources[inputs_of(node)[1]])
            for index, pack in enumerate(packs)
            if pack.is_table
            for variable in pack.variables
            for node in graph.lookups_of(variable.name) or ()
        ]
        self._capacities = [0] * len(sources)
        self._largest = [0] * len(sources)
        self._first_shapes: list[tuple[int, ...]] = []

    def survey(self, is_named: Mapping[str, np.ndarray]) -> None:
        """Finds how large each input gets, and flags each table's rows that the data names."""
        for chunk in self._chunks():
            if not self._first_shapes:
                self._first_shapes = [tuple(column.shapes[0].tolist()) for column in chunk]
            for index, column in enumerate(chunk):
                self._capacities[index] = max(self._capacities[index], int(column.sizes.max()))
                if column.values.dtype.kind == "i":
                    largest = int(np.abs(column.values).max(initial=0))
                    self._largest[index] = max(self._largest[index], largest)
            for lookup in self._lookups:
                ids, flags = chunk[lookup.source].values, is_named[lookup.table]
                if ids.min(initial=0) < 0 or ids.max(initial=0) >= len(flags):
                    raise NotReplayableError(f"its data has ids that {lookup.table} has no row for")
                flags[ids] = True

    def write(self, named_rows: Mapping[str, np.ndarray], outputs: Sequence[str]) -> Layout:
        """Writes the rows in place of the chunks. `outputs` are the tensors that are asked for."""
        layout = self._layout(outputs)
        matrices = {
            storage: np.lib.format.open_memmap(
                rows_file(self._folder, self._phase, storage),
                "w+",
                storage,
                (layout.batches, width),
            )
            for storage, width in layout.widths.items()
        }
        first_row: dict[str, np.ndarray] = {}
        start = 0
        for chunk in self._chunks():
            rows = self._rows_of(chunk, layout, named_rows)
            first_row = first_row or {storage: each[0].copy() for storage, each in rows.items()}
            is_regular = self._are_regular(rows, first_row, layout)
            rows[INTEGERS][:, IS_REGULAR] = is_regular
            layout.regular_batches += int(is_regular.sum())
            for slot in layout.inputs:
                values = rows[slot.storage][is_regular, slot.values]
                slot.is_constant &= bool((values == first_row[slot.storage][slot.values]).all())
            for storage, matrix in matrices.items():
                matrix[start : start + len(is_regular)] = rows[storage]
            start += len(is_regular)
        if layout.regular_batches < LEAST_REGULAR_SHARE * layout.batches:
            matrices[INTEGERS][:, IS_REGULAR] = False
            layout.regular_batches = 0
        for matrix in matrices.values():
            matrix.flush()
        for path in self._chunk_files():
            path.unlink()
        return layout

    def _chunk_files(self) -> list[Path]:
        return [
            self._folder / f"{self._phase}-{index}.npz" for index in range(self._batches.chunks)
        ]

    def _chunks(self) -> Iterator[list[Column]]:
        for path in self._chunk_files():
            with np.load(path) as arrays:
                yield [
                    Column(arrays[f"shapes-{index}"], arrays[f"values-{index}"])
                    for index in range(len(self._batches.inputs))
                ]

    def _layout(self, outputs: Sequence[str]) -> Layout:
        widths = Counter({INTEGERS: IS_REGULAR + 1})

        def reserve(storage: str, count: int) -> int:
            widths[storage] += count
            return widths[storage] - count

        def slot_for(tensor: str, source: int, table: str | None = None) -> Slot:
            shape = self._first_shapes[source]
            storage = INTEGERS if table else self._storage_of(source)
            return Slot(
                tensor=tensor,
                source=source,
                dtype=self._batches.inputs[source].dtype,
                storage=storage,
                start=reserve(storage, self._capacities[source]),
                capacity=self._capacities[source],
                shape_start=0,
                first_shape=shape,
                bears_padding=len(shape) == 1 and self._graph.bears_padding(tensor),
                table=table,
                is_constant=table is None,
            )

        lookups: dict[int, list[Slot]] = {}
        for lookup in self._lookups:
            slot = slot_for(lookup.tensor, lookup.source, lookup.table)
            lookups.setdefault(lookup.pack, []).append(slot)
        looked_up = {lookup.tensor for lookup in self._lookups}
        inputs = []
        for source, each in enumerate(self._batches.inputs):
            users = {f"{use.node.name}:0" for use in self._graph.uses(each.name)}
            if each.name in outputs or not users or users - looked_up:
                inputs.append(slot_for(each.name, source))
        for slots in (inputs, *lookups.values()):
            for slot in slots:
                slot.shape_start = reserve(INTEGERS, len(slot.first_shape))
        return Layout(inputs=inputs, lookups=lookups, widths=widths, batches=self._batches.batches)

    def _storage_of(self, source: int) -> str:
        dtype = self._batches.inputs[source].dtype
        if np.dtype(dtype).kind == "f":
            return dtype
        return INTEGERS if self._largest[source] <= np.iinfo(INTEGERS).max else "int64"

    def _rows_of(
        self, chunk: list[Column], layout: Layout, named_rows: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        count = len(chunk[0].shapes)
        rows = {name: np.zeros((count, width), name) for name, width in layout.widths.items()}

        def fill(slot: Slot, values: np.ndarray) -> None:
            column = chunk[slot.source]
            is_real = np.arange(slot.capacity) < column.sizes[:, None]
            rows[slot.storage][:, slot.values][is_real] = values
            rows[INTEGERS][:, slot.dimensions] = column.shapes

        for slot in layout.inputs:
            fill(slot, chunk[slot.source].values)
        for index, slots in layout.lookups.items():
            pack = self._packs[index]
            first_rows = pack.first_rows(named_rows)
            spare_row = pack.shape(named_rows)[0] - 1
            for slot in slots:
                assert slot.table
                positions = np.searchsorted(named_rows[slot.table], chunk[slot.source].values)
                rows[INTEGERS][:, slot.values] = spare_row
                fill(slot, first_rows[slot.table] + positions)
        return rows

    def _are_regular(
        self, rows: Mapping[str, np.ndarray], first_row: Mapping[str, np.ndarray], layout: Layout
    ) -> np.ndarray:
        """Whether each batch has the shapes of the first, as far as padding cannot mend them."""
        integers, first_integers = rows[INTEGERS], first_row[INTEGERS]
        is_regular = np.ones(len(integers), bool)

        def require_same(part: slice) -> None:
            is_regular[(integers[:, part] != first_integers[part]).any(axis=1)] = False

        for slots in (layout.inputs, *layout.lookups.values()):
            for slot in slots:
                if not slot.bears_padding:
                    require_same(slot.dimensions)
        for slot in layout.inputs:
            if slot.bears_padding:
                is_segment_ids = next(self._graph.uses(slot.tensor)).position == SEGMENT_IDS
                if is_segment_ids:
                    # The last id, which is the largest, decides the number of rows of the result.
                    last_ids = integers[:, slot.values].max(axis=1, initial=-1)
                    is_regular &= last_ids == first_integers[slot.values].max(initial=-1)
            elif _may_be_shape(slot):
                require_same(slot.values)
        return is_regular


def _may_be_shape(slot: Slot) -> bool:
    is_integer = slot.storage == INTEGERS and slot.dtype != "bool"
    return is_integer and math.prod(slot.first_shape) <= MOST_DIMENSIONS
