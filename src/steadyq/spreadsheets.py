"""A spreadsheet runs a cell that starts like a formula. An apostrophe before it keeps it text."""

import re

FORMULA = r"(?='*\s*[-=+@])"


def as_text(cell: str) -> str:
    return re.sub(f"^{FORMULA}", "'", cell)


def as_given(cell: str) -> str:
    return re.sub(f"^'{FORMULA}", "", cell)
