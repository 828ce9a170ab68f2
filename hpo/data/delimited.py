"""Reads a CSV or TSV file. DuckDB splits it into cells, and we decide which rows are data."""

import csv
import glob
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from hpo.data.headers import MAX_TITLE_ROWS, header_likeness, header_row
from hpo.errors import InputError

MAX_SHOWN_LENGTH = 60
"""How much of a row a message shows."""
ESCAPE_SAMPLE_LINES = 20_000
"""How many lines are searched for a quotation mark that is escaped with a backslash."""
VECTORS_PER_CHUNK = 128
"""How many of DuckDB's vectors of 2,048 rows are fetched at a time."""

_OPTIONS: dict[str, Any] = {
    "auto_detect": False,
    "hive_partitioning": False,
    "header": False,
    "skip": 0,
    "comment": "",
    # Allows both kinds of line end in one file, and a quotation mark inside a cell.
    "strict_mode": False,
    # Lets titles and lines of spaces through. A cell that a row lacks is NULL, and an empty one is
    # "", since no unquoted cell is a line break.
    "null_padding": True,
    "nullstr": "\n",
    "allow_quoted_nulls": False,
    # DuckDB's parallel reader cannot pad the rows of a file that has line breaks in its cells.
    "parallel": False,
}
_AS_LINES = _OPTIONS | {
    "delim": "\x1f",
    "quote": "",
    "escape": "",
    "null_padding": False,
    "nullstr": "",
    "columns": {"text": "VARCHAR"},
}
"""Reads each line as one cell. With one column, DuckDB keeps the empty lines too."""
_DELIMITERS_AND_QUOTES = [(delimiter, quote) for quote in "\"'" for delimiter in ",\t;|"]
_SUMMARY_WORD = re.compile(
    r"(?i)(grand |sub)?(total[se]?|sum|summe|gesamt(summe)?|mean|average|итого|合计|总计|合計):?"
)


class DelimitedFile:
    """A text file whose rows are counted from 0, with titles but without empty lines.

    Its delimiter is the one that sets the label's name apart, or that gives a file with no header
    as many cells as it has `names`. DuckDB's own guess goes by how even the rows are, and so takes
    a file with one ragged row for a single column.
    """

    def __init__(
        self, path: Path, database: duckdb.DuckDBPyConnection, label: str, names: list[str] | None
    ) -> None:
        self._path = path
        self._database = database
        self._label = label
        self._names = names
        first_lines = [text for _, text in self._lines().limit(MAX_TITLE_ROWS + 1).fetchall()]
        if not first_lines:
            raise InputError(f"{path} has no rows.")
        splits = {pair: _split(first_lines, *pair) for pair in _DELIMITERS_AND_QUOTES}
        self._delimiter, quote = max(splits, key=lambda pair: self._fit(splits[pair]))

        # DuckDB drops the cells beyond the last column, so a spare one shows that there are some.
        widest_row = max(map(len, splits[self._delimiter, quote]), default=1)
        self._cell_names = [f"cell{position}" for position in range(widest_row + 1)]
        self._options = _OPTIONS | {
            "delim": self._delimiter,
            "quote": quote,
            "escape": self._escape(quote),
            "columns": dict.fromkeys(self._cell_names, "VARCHAR"),
        }

    def _escape(self, quote: str) -> str:
        """What precedes a quotation mark in a cell: another one, or from Spark a backslash."""
        inner_quote = _literal(rf"\\{quote}[^{quote}{self._delimiter}]")
        lines = self._lines().limit(ESCAPE_SAMPLE_LINES)
        return "\\" if lines.filter(f"regexp_matches(text, {inner_quote})").fetchall() else quote

    def _fit(self, rows: list[list[str]]) -> tuple[int, ...]:
        """How well one way to split the first lines suits what the user said of the table."""
        if self._names is not None:
            widths = [len(row) for row in rows if len(row) > 1]
            return widths.count(len(self._names)), len(widths)
        return max((header_likeness(row, self._label) for row in rows), default=())

    def read(self) -> pd.DataFrame:
        """The data rows as text, under the file's own header or else under the given names."""
        names = self._names
        first_rows = self._rows(MAX_TITLE_ROWS + 1)
        if names is None:
            header_index = header_row(first_rows, self._label)
            header = first_rows[header_index]
            body = self._body(header_index + 1, header)
            body = _without_repeats(body, header)
            names = [name.strip() or f"column{position}" for position, name in enumerate(header)]
        else:
            self._require_names_fit(names, first_rows)
            body = self._body(0, names)
        self._require_no_summary(body)
        return body.set_axis(names, axis=1)

    def _require_names_fit(self, names: list[str], first_rows: list[list[str]]) -> None:
        if all(len(row) != len(names) for row in first_rows):
            raise InputError(
                f"{self._path} has {len(first_rows[-1])} columns, "
                f"but train.columns names {len(names)}."
            )

    def _body(self, first_row: int, header: list[str]) -> pd.DataFrame:
        """The rows from this one on that are not blank. Each must have the header's cells."""
        width = len(header)
        kept_cells = self._cell_names[:width]
        extra_cells = self._cell_names[width:]
        presences = [f"({name} IS NOT NULL)::INTEGER" for name in self._cell_names]
        selection = f"""
            {", ".join(kept_cells)},
            {" + ".join(presences)} AS cell_count,
            {_any_matches(self._cell_names, r"\S")} AS has_text,
            {_any_matches(extra_cells, r"\S")} AS has_extra_text,
            regexp_matches(concat({", ".join(kept_cells)}), '[\\r\\n]') AS has_line_break
        """
        query = f"SELECT {selection} {self._from_clause(self._options)}"
        rows = _fetched(self._database.execute(query))
        rows = rows[first_row:]
        if not rows.has_text.all():
            rows = rows[rows.has_text]
        if rows.empty:
            return rows[kept_cells]

        # A separator may end the header, or every other row. On only some rows, it shows a shift.
        named_width = max((place + 1 for place, name in enumerate(header) if name), default=0)
        usual_count = rows.cell_count.mode().iloc[0]
        is_short = rows.cell_count < named_width
        is_long = rows.has_extra_text | (rows.cell_count > max(width, usual_count))
        is_ragged = is_short | is_long
        if is_ragged.any():
            row = int(rows.index[is_ragged][0])
            comparison = "fewer" if is_short[row] else "more"
            raise InputError(
                f"{self._quoted(row)} has {comparison} cells than the table's {width} columns. "
                f"Remove or correct the line. A cell that holds {self._delimiter!r} needs quotes."
            )
        if rows.has_line_break.any():
            self._require_closed_quotes(rows.index[-1], rows.has_line_break.iloc[-1])
        return rows[kept_cells]

    def _require_closed_quotes(self, last_row: int, last_row_has_break: bool) -> None:
        """Refuses a quote that is left open, and so takes the next rows into its cell."""
        if last_row_has_break:
            # Even a strict DuckDB lets the end of the file close a quote.
            filled_lines = self._lines().filter("trim(text) <> ''")
            [(last_line,)] = filled_lines.aggregate("arg_max(text, number)").fetchall()
            if self._options["quote"] not in last_line:
                raise InputError(f"{self._quoted(last_row)} opens a quote that is never closed.")
        strictly = self._options | {"strict_mode": True}
        self._relation(strictly).aggregate("count(COLUMNS(*))").fetchall()

    def _require_no_summary(self, body: pd.DataFrame) -> None:
        """Refuses a last row that starts with a word such as Total, which no other row has."""
        if len(body) < 2:
            return
        last_row = body.iloc[-1].dropna()
        name, first_cell = next((name, cell) for name, cell in last_row.items() if cell.strip())
        if _SUMMARY_WORD.fullmatch(first_cell.strip()) and (body[name] == first_cell).sum() == 1:
            raise InputError(
                f"{self._quoted(body.index[-1])} looks like a row of totals. Remove the line."
            )

    def _rows(self, count: int) -> list[list[str]]:
        """The cells of the first rows."""
        rows = self._relation(self._options).limit(count).fetchall()
        return [[cell for cell in row if cell is not None] for row in rows]

    def _quoted(self, row: int) -> str:
        """The file, and the number and the text of the line on which a row starts."""
        earlier_rows = self._relation(self._options).limit(row)
        row_text = f"concat_ws(' ', {', '.join(self._cell_names)})"
        breaks = f"len(regexp_extract_all({row_text}, '[\\r\\n]+'))"
        [(breaks_in_cells,)] = earlier_rows.aggregate(f"coalesce(sum({breaks}), 0)").fetchall()
        [(number, text)] = self._lines().limit(1, row + breaks_in_cells).fetchall()
        return f"{self._path}: line {number}: {text[:MAX_SHOWN_LENGTH]!r}"

    def _lines(self) -> duckdb.DuckDBPyRelation:
        """The number and the text of each line that is not empty."""
        lines = self._relation(_AS_LINES)
        return lines.select("row_number() OVER () AS number, text").filter("text <> ''")

    def _relation(self, options: dict[str, Any]) -> duckdb.DuckDBPyRelation:
        """The file's rows. Nothing is read until they are fetched."""
        return self._database.sql(self._from_clause(options))

    def _from_clause(self, options: dict[str, Any]) -> str:
        """SQL that reads the file with these options."""
        # DuckDB takes every path as a glob.
        path = _literal(glob.escape(str(self._path)))
        arguments = [f"{name} = {_literal(value)}" for name, value in options.items()]
        return f"FROM read_csv({path}, {', '.join(arguments)})"


def _split(lines: list[str], delimiter: str, quote: str) -> list[list[str]]:
    """The rows that these lines hold, up to any cell that is too long for the `csv` module."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    return rows


def _fetched(result: duckdb.DuckDBPyConnection) -> pd.DataFrame:
    """All rows of a query. Fetched at once, they would be in DuckDB's memory as well as in ours."""
    chunks = [result.fetch_df_chunk(VECTORS_PER_CHUNK)]
    while not (chunk := result.fetch_df_chunk(VECTORS_PER_CHUNK)).empty:
        chunks.append(chunk)
    return pd.concat(chunks, ignore_index=True)


def _any_matches(cell_names: list[str], pattern: str) -> str:
    """SQL for whether the pattern is in one of these cells. It stops at the first that has it."""
    cases = [f"WHEN regexp_matches({name}, {_literal(pattern)}) THEN true" for name in cell_names]
    return f"CASE {' '.join(cases)} ELSE false END"


def _literal(value: object) -> str:
    """A value as SQL."""
    if isinstance(value, dict):
        return repr(value)
    return str(duckdb.ConstantExpression(value))


def _without_repeats(body: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """The rows without the header, which comes again where several files were joined."""
    repeats = body
    for position, name in enumerate(header):
        if name:
            repeats = repeats[repeats.iloc[:, position] == name]
    return body.drop(repeats.index) if len(repeats) else body
