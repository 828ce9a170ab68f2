"""What a column means: numbers, categories, or nothing that a model can learn from."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpo.data.headers import names_an_id
from hpo.data.times import NUMBER_FORMATS, SAMPLE_SIZE, TEXT_FORMATS, TIMESTAMP, read_times
from hpo.errors import InputError

type Array = Any

NUMERIC = "numeric"
CATEGORICAL = "categorical"
USED_KINDS = (CATEGORICAL, NUMERIC)
"""The kinds of column that a model sees. Any other kind is the reason why one is left out."""

MAX_CATEGORICAL_INTEGERS = 20
"""Whole numbers with at most this many distinct values are categories."""
MIN_NUMERIC_SHARE = 0.9
"""A column is numeric if this share of its cells, or of its many distinct values, are numbers."""
MAX_EXACT_INTEGER = 2**53
"""Above this, a float64 cannot tell neighbouring integers apart."""
MAX_EXAMPLE_LENGTH = 40

EMPTY = -1
"""The code of an empty cell. As an index, it picks an entry that is appended for such cells."""
AMBIGUOUS_MARK = "?"

_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
"""For each decimal mark, the separator that goes with it."""
_NON_TEXT_DTYPE_KINDS = "biufM"
_MISSING_NUMBER = {
    *("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil", "\\n"),
    *("unknown", "missing", "?", ".", "..", "-", "--", "\u2013", "\u2014"),
    *("inf", "-inf", "infinity", "-infinity"),
    *("#n/a", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"),
}
_ORNAMENTS = re.compile("[\\s'\u2019$€£¥%]")
_UNICODE_MINUS = "\u2212"
_MONTH_AND_YEAR = r"(?:0?[1-9]|1[0-2])\.(?:19|20)\d\d"


class Column:
    """A column, held as its distinct values so that each is examined once.

    Attributes:
        name: The column's name.
        values: Its distinct values.
        codes: For each row, the position of its value in `values`, or `EMPTY`.
        is_declared_categorical: Whether its dtype is pandas's `category`, or boolean.
        is_text: Whether the values are text, which may still spell numbers.
        decimal_mark: The mark with which text is read as numbers, or `AMBIGUOUS_MARK`.
        advice: What the user can do about a cell that is unlike the others.
    """

    def __init__(self, name: str, cells: pd.Series[Any]) -> None:
        self.name = name
        is_category = isinstance(cells.dtype, pd.CategoricalDtype)
        self.is_declared_categorical = is_category or pd.api.types.is_bool_dtype(cells)
        try:
            codes, values = pd.factorize(cells)
        except TypeError as error:
            raise InputError(
                f"column {name} holds lists. Add it to train.ignore, or use train.keras."
            ) from error
        if self.is_declared_categorical:
            values = values.astype(object)
        self.values: Any = pd.Series(values).infer_objects()
        self.codes: Array = codes
        self.is_text = self.values.dtype.kind not in _NON_TEXT_DTYPE_KINDS
        self.decimal_mark = "."
        self.advice = (
            "Correct or empty it, or list the column in train.categorical or train.ignore."
        )
        if self.is_text:
            texts = [
                unicodedata.normalize("NFKC", str(each)).strip() for each in self.values.tolist()
            ]
            self._respell(np.array([text or None for text in texts], object))

    @property
    def likeliest_decimal_mark(self) -> str:
        """The mark with which most values of a text column read as numbers."""
        return max(self._is_number_by_mark, key=lambda mark: self._is_number_by_mark[mark].sum())

    @property
    def depends_on_decimal_mark(self) -> bool:
        """Whether a text column that reads both ways needs more evidence than its own values.

        A point in every value is taken as a decimal mark. Were it a separator, all values would be
        a thousand times larger, which standardizing undoes. That is not so for 950 beside 1.200.
        """
        numbers = self._bare_text[self._bare_text != ""]
        has_point = numbers.str.contains(".", regex=False)
        return bool(numbers.str.contains(",").any() or (has_point.any() and not has_point.all()))

    def fold_case(self) -> None:
        """Makes values that differ only in case the same."""
        if self.is_text:
            self._respell(self.values.str.lower())

    @property
    def possible_decimal_marks(self) -> list[str]:
        """The marks with which every value of a text column reads as a number."""
        if not self.is_text or self._holds_months:
            return []
        return [mark for mark, is_number in self._is_number_by_mark.items() if is_number.all()]

    @cached_property
    def numbers(self) -> Array:
        """Each distinct value as a number, and last a NaN for empty cells. `codes` index it."""
        if self._holds_timestamps:
            return self.times
        if self.is_text:
            values = self._parse_numbers()
        elif self.values.dtype.kind == "M":
            values = (self.values - self.values.min()).dt.total_seconds()
        else:
            values = self.values
        numbers = np.append(values.to_numpy("float64"), np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def times(self) -> Array:
        """As `numbers`, but with dates read as seconds since the earliest. Other text is NaN."""
        if not self.is_text:
            return self.numbers
        reads_as_numbers = bool(self.possible_decimal_marks)
        formats = NUMBER_FORMATS if reads_as_numbers else TEXT_FORMATS
        seconds, is_ambiguous = read_times(self.values, formats)
        # A count such as 1122024 fits a format by chance, and a date written so has 8 digits.
        if reads_as_numbers:
            is_date_like = self.values.str.fullmatch(r"\d{8}|\d+\.\d+").all()
            if np.isnan(seconds).any() or not is_date_like:
                return self.numbers
        if is_ambiguous.any():
            raise InputError(
                f"column {self.name}: {self.example(is_ambiguous)} could have the day or the month "
                "first. Save the dates as 2024-01-31."
            )
        if self._holds_timestamps:
            self._require(~np.isnan(seconds) | (self._bare_text == "").to_numpy(), "a time")
        return np.append(seconds, np.nan)

    @property
    def row_counts(self) -> Array:
        """For each distinct value, how many rows have it."""
        return np.bincount(self.codes[self.codes != EMPTY], minlength=len(self.values))

    @property
    def is_numeric(self) -> bool:
        """Whether all or nearly all cells are numbers. `numbers` names a cell that is not."""
        if self.is_declared_categorical:
            return False
        if not self.is_text or self._holds_timestamps:
            return True
        has_leading_zeros = self._bare_text.str.fullmatch(r"0\d+").any()
        if has_leading_zeros or self._holds_months:
            return False
        is_present = (self._bare_text != "").to_numpy()
        is_number = is_present & (self._is_number_by_mark["."] | self._is_number_by_mark[","])
        if not is_number.any():
            return False
        share_of_rows = self.row_counts[is_number].sum() / self.row_counts[is_present].sum()
        share_of_values = is_number.sum() / is_present.sum()
        has_many_numbers = is_number.sum() > MAX_CATEGORICAL_INTEGERS
        if has_many_numbers and share_of_values >= MIN_NUMERIC_SHARE:
            return True
        return bool(share_of_rows >= MIN_NUMERIC_SHARE)

    @property
    def is_whole(self) -> bool:
        """Whether all of its numbers are integers."""
        return bool(np.all(np.nan_to_num(self.numbers) % 1 == 0))

    def infer_kind(self) -> str:
        """`NUMERIC`, `CATEGORICAL`, or the reason why the column is left out.

        Where whole numbers turn out to be categories, equal numbers are given one code.
        """
        distinct_cells = len(self.values)
        if (self.codes == EMPTY).any():
            distinct_cells += 1
        if distinct_cells < 2:
            return "constant"

        has_many_values = len(self.values) > MAX_CATEGORICAL_INTEGERS
        is_unique = has_many_values and len(self.values) == len(self.codes)
        is_id = names_an_id(self.name)
        is_id_with_letters = is_id and self.is_text and not self.possible_decimal_marks
        if self.is_numeric and not is_id_with_letters:
            is_quantity = not self.is_whole or (has_many_values and not is_id)
            if is_quantity:
                counts_rows = is_unique and np.all(np.diff(self.numbers[self.codes]) == 1)
                return "row number" if counts_rows else NUMERIC
            self._merge_equal_numbers(is_id)
        return "different in every row" if is_unique else CATEGORICAL

    def _respell(self, spellings: Any) -> None:
        """Replaces each value by its new spelling. Values that are now the same share a code."""
        new_codes, values = pd.factorize(spellings)
        self._recode(new_codes)
        self.values = pd.Series(values, dtype=str)

    def _recode(self, new_codes: Array) -> None:
        """Replaces each code by its entry in `new_codes`. Empty cells stay empty."""
        self.codes = np.append(new_codes, EMPTY)[self.codes]

    def _merge_equal_numbers(self, is_id: bool) -> None:
        """Makes 1 and 1.0 one category, and NA the same as an empty cell."""
        # Long ids would not survive as floats.
        if not is_id or np.nanmax(np.abs(self.numbers)) < MAX_EXACT_INTEGER:
            new_codes, _ = pd.factorize(self.numbers[:-1])
            self._recode(new_codes)

    @cached_property
    def _bare_text(self) -> Any:
        """The values without currency signs and the like. Words for a missing number become ""."""
        return pd.Series([_bare(text) for text in self.values.tolist()], dtype=str)

    @cached_property
    def _holds_months(self) -> bool:
        """Whether every value is a month such as 03.2024, which only looks like a decimal."""
        is_month = self._holds_sample_of(_MONTH_AND_YEAR)
        return is_month and bool(self._bare_text.str.fullmatch(f"(?:{_MONTH_AND_YEAR})?").all())

    @cached_property
    def _holds_timestamps(self) -> bool:
        """Whether the values are dates with a time of day, to judge by the first of them."""
        if not self._holds_sample_of(TIMESTAMP):
            return False
        seconds, _ = read_times(self.values.head(SAMPLE_SIZE), TEXT_FORMATS)
        return bool(np.isfinite(seconds).mean() >= 1 / 2)

    def _holds_sample_of(self, pattern: str) -> bool:
        """Whether the pattern is in one of the first values. It spares a look at all the others."""
        return self.is_text and bool(self.values.head(SAMPLE_SIZE).str.contains(pattern).any())

    @cached_property
    def _is_number_by_mark(self) -> dict[str, Array]:
        """For each decimal mark, which values read as a number, or as a missing one."""
        texts = self._bare_text.tolist()
        is_number_by_mark = {}
        for mark in _THOUSANDS_SEPARATORS:
            pattern = re.compile(f"(?:{_number_pattern(mark)})?")
            is_number_by_mark[mark] = np.fromiter(map(pattern.fullmatch, texts), bool, len(texts))
        return is_number_by_mark

    def _parse_numbers(self) -> Any:
        """The text values as floats."""
        if self.decimal_mark == AMBIGUOUS_MARK:
            has_mark = self._bare_text.str.contains("[.,]").to_numpy()
            raise InputError(
                f"column {self.name}: {self.example(has_mark)} could have a decimal mark or a "
                "thousands separator. Save the numbers without thousands separators, "
                "and any fractions with two or four decimals."
            )
        self._require(self._is_number_by_mark[self.decimal_mark], "a number")
        separator = _THOUSANDS_SEPARATORS[self.decimal_mark]
        texts = [text.replace(separator, "").replace(",", ".") for text in self._bare_text.tolist()]
        numbers = pd.Series([float(text or "nan") for text in texts], dtype="float64")
        is_percentage = self.values.str.endswith("%")
        return numbers / np.where(is_percentage, 100, 1)

    def _require(self, is_valid: Array, what: str) -> None:
        """Refuses the first value that is not `what` the others are."""
        if not is_valid.all():
            raise InputError(
                f"column {self.name}: {self.example(~is_valid)} is not {what} like the others. "
                f"{self.advice}"
            )

    def example(self, is_wrong: Array) -> str:
        """The first wrong value and the row in which it first appears, for an error message."""
        code = int(np.argmax(is_wrong))
        row_number = int(np.argmax(self.codes == code)) + 1
        return f"{str(self.values[code])[:MAX_EXAMPLE_LENGTH]!r} in data row {row_number}"


def settle_decimal_marks(columns: Iterable[Column]) -> None:
    """Sets the `decimal_mark` of each text column.

    A column that reads both ways, such as 1,234, follows the columns that read only one way.
    """
    marks_by_column = {each: each.possible_decimal_marks for each in columns if each.is_text}
    certain_marks = list({marks[0] for marks in marks_by_column.values() if len(marks) == 1})
    for column, marks in marks_by_column.items():
        if len(marks) == 1:
            column.decimal_mark = marks[0]
        elif not marks:
            column.decimal_mark = column.likeliest_decimal_mark
        elif len(certain_marks) == 1:
            column.decimal_mark = certain_marks[0]
        elif column.depends_on_decimal_mark:
            column.decimal_mark = AMBIGUOUS_MARK


def _bare(text: str) -> str:
    """A text as a plain number would be written, or "" if it is a word for a missing one."""
    text = _ORNAMENTS.sub("", text).replace(_UNICODE_MINUS, "-")
    if text.lower() in _MISSING_NUMBER:
        return ""
    # Accountants write a negative number in brackets, or with the minus sign at its end.
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    if text.endswith("-"):
        return f"-{text[:-1]}"
    return text


def _number_pattern(decimal_mark: str) -> str:
    """A regular expression for a number with this mark, such as -1,234.5e6."""
    mark = re.escape(decimal_mark)
    separator = re.escape(_THOUSANDS_SEPARATORS[decimal_mark])
    grouped_digits = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"
    with_whole_part = rf"(?:\d+|{grouped_digits})(?:{mark}\d*)?"
    only_fraction = rf"{mark}\d+"
    exponent = r"(?:[eE][-+]?\d+)?"
    return rf"[-+]?(?:{with_whole_part}|{only_fraction}){exponent}"
