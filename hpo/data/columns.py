"""What a column means: numbers, categories, or nothing that a model can learn from."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpo.errors import InputError

Array = Any

FEW = 20
"""Whole numbers with at most this many values are categories."""

_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\\n", "inf", "-inf"}
_ORNAMENT = "[\\s'\u2019$€£¥%]"
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(ids?|code|zip|postcode|key|user|item|category|c\d+|[uv]id)$)|[a-z]I[dD]$"
)


def _spelling(point: str, thousands: str) -> str:
    point, thousands = re.escape(point), re.escape(thousands)
    return rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"


class Column:
    """A column as its distinct values, and each row's position among them (-1 where the cell is empty)."""

    def __init__(self, name: str, cells: pd.Series[Any]) -> None:
        self.name = name
        self.is_labelled = isinstance(
            cells.dtype, pd.CategoricalDtype
        ) or pd.api.types.is_bool_dtype(cells)
        try:
            codes, values = pd.factorize(cells)
        except TypeError:
            raise InputError(
                f"column {name} holds lists. Add it to train.ignore, or use train.keras."
            ) from None
        self.values: Any = pd.Series(
            values.astype(object) if self.is_labelled else values
        ).infer_objects()
        self.is_text = self.values.dtype.kind not in "biufM"
        self.codes: Array = codes
        if self.is_text:
            self._merge(self.values.astype(str).str.normalize("NFKC").str.strip().replace("", None))
        self.point = "."

    def _merge(self, spelled: Any) -> None:
        merged, values = pd.factorize(spelled)
        self.codes, self.values = np.append(merged, -1)[self.codes], pd.Series(values, dtype=str)

    def fold_case(self) -> None:
        if self.is_text:
            self._merge(self.values.str.lower())

    @cached_property
    def _bare(self) -> Any:
        """The values without currency signs and the like. Empty where they say that a number is missing."""
        bare = self.values.str.replace(_ORNAMENT, "", regex=True).str.replace("\u2212", "-")
        return bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True).mask(
            bare.str.lower().isin(_NO_NUMBER), ""
        )

    @cached_property
    def _fits(self) -> dict[str, Array]:
        """For each decimal mark, which values read as numbers."""
        marks = {".": ",", ",": "."}
        return {
            point: self._bare.str.fullmatch(f"(?:{_spelling(point, marks[point])})?").to_numpy()
            for point in marks
        }

    @property
    def decimal_marks(self) -> list[str]:
        """The marks with which every value reads as a number."""
        return [point for point, fits in self._fits.items() if fits.all()] if self.is_text else []

    @cached_property
    def numbers(self) -> Array:
        """Each distinct value as a number, and last a NaN for empty cells."""
        values = self.values
        if self.is_text:
            if self.point == "?":
                raise InputError(
                    f"column {self.name}: {self._example(self._bare.str.contains('[.,]').to_numpy())} could have a "
                    "decimal mark or a thousands separator. Save the numbers without thousands separators."
                )
            if not self._fits[self.point].all():
                raise InputError(
                    f"column {self.name}: {self._example(~self._fits[self.point])} is not a number like the others. "
                    "Correct it, or list the column in train.categorical or train.ignore."
                )
            plain = self._bare.str.replace("," if self.point == "." else ".", "").str.replace(
                ",", "."
            )
            values = plain.replace("", "nan").astype("float64") / np.where(
                self.values.str.endswith("%"), 100, 1
            )
        elif values.dtype.kind == "M":
            values = (values - values.min()).dt.total_seconds()
        numbers = np.append(values.to_numpy("float64"), np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @property
    def is_numeric(self) -> bool:
        """Also where nearly all cells are numbers: `numbers` then names the cell that is not."""
        if self.is_labelled or not self.is_text:
            return not self.is_labelled
        written = (self._bare != "").to_numpy()
        fits = (self._fits["."] | self._fits[","]) & written
        rows = np.bincount(self.codes[self.codes >= 0], minlength=len(fits))
        leading_zero = self._bare.str.fullmatch(r"0\d+").any()
        return bool(
            fits.any() and rows[fits].sum() >= 0.9 * rows[written].sum() and not leading_zero
        )

    @property
    def is_whole(self) -> bool:
        return bool(np.all(np.nan_to_num(self.numbers) % 1 == 0))

    def kind(self) -> str:
        """`numeric`, `categorical`, or why it is left out."""
        if len(self.values) + (self.codes < 0).any() < 2:
            return "constant"
        is_id = bool(_ID_NAME.search(self.name))
        is_unique = len(self.values) == len(self.codes) > FEW
        if self.is_numeric and not (is_id and self.is_text and not self.decimal_marks):
            if not self.is_whole or (not is_id and len(self.values) > FEW):
                counts_rows = is_unique and np.all(np.diff(self.numbers[self.codes]) == 1)
                return "row number" if counts_rows else "numeric"
            self._merge_numbers(is_id)
        return "different in every row" if is_unique else "categorical"

    def _merge_numbers(self, is_id: bool) -> None:
        """Makes 1 and 1.0 one category, and NA the same as an empty cell. Long ids would not survive as floats."""
        if not is_id or np.nanmax(np.abs(self.numbers)) < 2**53:
            self.codes = np.append(pd.factorize(self.numbers[:-1])[0], -1)[self.codes]

    def _example(self, wrong: Array) -> str:
        code = int(np.argmax(wrong))
        return f"{self.values[code][:40]!r} in data row {int(np.argmax(self.codes == code)) + 1}"


def settle_decimal_marks(columns: Iterable[Column]) -> None:
    """A column that reads both ways, such as 1,234, follows the columns that read only one way."""
    columns = [column for column in columns if column.is_text]
    sure = {column.decimal_marks[0] for column in columns if len(column.decimal_marks) == 1}
    for column in columns:
        if len(column.decimal_marks) == 1:
            column.point = column.decimal_marks[0]
        elif len(sure) == 1:
            column.point = next(iter(sure))
        elif column.decimal_marks and column.values.str.contains(",").any():
            column.point = "?"
