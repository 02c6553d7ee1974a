"""What every table of scores must say about its runs, besides their scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vqa.report.sheet import Sheet


def notes_by_run(notes_by_label: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a sentence for each distinct list of notes, which names the runs that have it."""
    labels_by_text = defaultdict(list)
    for label, notes in notes_by_label.items():
        if notes:
            labels_by_text["; ".join(notes)].append(label)
    return [f"Notes on {', '.join(labels)}: {text}." for text, labels in labels_by_text.items()]


def add_shared_videos_column(sheet: Sheet, counts: Sequence[int | None]) -> None:
    """Add a warning column to a table if any run had the same videos in several splits.

    `counts` has the number of such videos for each row, or None where there is nothing to warn of.
    """
    if all(count is None for count in counts):
        return
    cells = ["" if count is None else f"{count:,} kept" for count in counts]
    sheet.add_column("shared\nvideos", cells)
    sheet.notes.append(
        "Shared videos: the run was trained with data.shared_videos=keep, so these videos are in "
        "more than one split, and its score is not that of an unseen test."
    )
