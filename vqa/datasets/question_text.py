"""Questions that are written as templates, with the words for their slots in another column."""

import re
from collections.abc import Sequence

from vqa.datasets.cells import list_in_cell
from vqa.datasets.files.rows import Row

_SLOT = re.compile(r"<(?!(?:video|image|audio)>)[A-Za-z]\w*>")


def find_slot_column(
    rows: Sequence[Row], question_column: str, candidates: Sequence[str]
) -> str | None:
    """Return the column that lists the words for the slots, such as <Object>, in the questions.

    It must have one word for each slot in most rows. Return None unless exactly one column does.
    """
    templates = []
    for row in rows:
        if slots := _SLOT.findall(str(row.cells.get(question_column))):
            templates.append((row, len(slots)))
    fitting_columns = []
    for name in candidates:
        fits = [len(list_in_cell(row.cells.get(name)) or ()) == count for row, count in templates]
        if sum(fits) > len(fits) / 2:
            fitting_columns.append(name)
    return fitting_columns[0] if len(fitting_columns) == 1 else None


def fill_slots(row: Row, question: str, slot_column: str) -> str:
    """Replace a question's slots, such as <Object>, by the words in `slot_column`, in order."""
    slot_count = len(_SLOT.findall(question))
    words = list_in_cell(row.cells.get(slot_column)) or []
    if slot_count and slot_count != len(words):
        raise row.error(f"`{slot_column}` should list a word for each of its {slot_count} slots.")
    remaining_words = (row.clean(word, slot_column) or "" for word in words)
    return _SLOT.sub(lambda slot: next(remaining_words), question)
