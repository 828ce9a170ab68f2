"""The names of a table's columns: which row holds them, and what they say."""

import re
from collections.abc import Iterable

import pandas as pd

MAX_TITLE_ROWS = 20
"""The most rows that may lie above the header."""

# Such as `user_id`, `zip`, Criteo's `C14`, or `userId`.
_ID_WORD = re.compile(r"(?i:(^|[^a-z])(ids?|code|zip|postcode|key|c\d+|[uv]id)$)|[a-z]I[dD]$")
# Such as `userid`. Any word before `id` would also take in `paid`, `valid` and `humid`.
_JOINED_ID = re.compile(
    r"(?i)(user|item|product|customer|client|member|account|session|device|order|store|shop|seller"
    r"|merchant|brand|category|campaign|creative|site|app|page|query|movie|video|song|book|author"
    r"|article|post|game|player|team|city|region|location|group|(^|[^a-z])(ad|doc|sku|tag))ids?$"
    r"|(zip|postal)code$"
)
_THING = re.compile(r"(?i)(^|[^a-z])(user|item|category)$")
_QUANTITY_WORD = re.compile(
    r"(?i)(^|[^a-z])(n|num|number|count|total|sum|avg|mean|price|cost|amount|age|days)[^a-z]"
)
_RATIO_WORD = re.compile(r"(?i)[^a-z](per|by)[^a-z]")


def names_an_id(name: str) -> bool:
    """Whether a column's name says that its whole numbers stand for things, and count nothing."""
    if _RATIO_WORD.search(name):
        return False
    if _ID_WORD.search(name) or _JOINED_ID.search(name):
        return True
    return bool(_THING.search(name)) and not _QUANTITY_WORD.search(name)


def header_row(rows: list[list[str]], label: str) -> int:
    """The index of the first row that is most like a header."""
    return max(range(len(rows)), key=lambda index: header_likeness(rows[index], label))


def header_likeness(row: list[str], label: str) -> tuple[bool, bool]:
    """Whether a row names the label, and whether it has several cells, as a title does not."""
    filled_cells = [cell for cell in row if cell.strip()]
    names_label = _plain(label) in map(_plain, filled_cells)
    return names_label, len(filled_cells) > 1


def respelled(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The table with its columns spelled as these names are: `User ID` becomes `user_id`.

    A name that fits two columns changes neither.
    """
    wanted = list(names)
    others = [str(column) for column in frame if column not in wanted]
    new_names = {}
    for name in wanted:
        if name in frame:
            continue
        matches = [column for column in others if _plain(column) == _plain(name)]
        if len(matches) == 1:
            new_names[matches[0]] = name
    return frame.rename(columns=new_names)


def _plain(name: str) -> str:
    """The name in lower case, with one space between its words."""
    return re.sub(r"[\s_]+", " ", name.casefold()).strip()
