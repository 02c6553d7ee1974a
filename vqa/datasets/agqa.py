"""AGQA (Grunde-McLaughlin et al. 2021), as JSON keyed by question id or as CSV."""

from collections.abc import Iterator
from typing import Any

from vqa.datasets.records import Question, video_of
from vqa.datasets.rows import Row
from vqa.datasets.source import File, Source

_TAGS = ("ans_type", "semantic", "structural", "steps", "novel_comp", "more_steps")


def _tags(row: Row) -> dict[str, Any]:
    tags = {name: row.cells[name] for name in _TAGS if row.cells.get(name) is not None}
    if kinds := row.cells.get("global"):
        tags["type"] = sorted(set(kinds)) if isinstance(kinds, list) else [kinds]
    return tags


def recognise(file: File) -> list[Source]:
    def from_json() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            text = row.text("question"), row.optional("answer")
            yield (
                None,
                Question(str(row.key), video_of(row.name("video_id")), *text, tags=_tags(row)),
            )

    def from_csv() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            text = row.text("question"), row.optional("answer")
            video, other = video_of(row.name("gif_name")), row.optional("vid_id")
            yield None, Question(row.text("key"), video, *text, alias=other and video_of(other))

    # A user's own file may be keyed by id too, with fields that this reader would drop.
    own = any(map(file.has, ("split", "options", "choices"))) and not _tags(file.first)
    if file.first.key is not None and file.has("video_id", "question") and not own:
        return [Source("agqa", file.path, from_json)]
    if file.has("key", "question", "vid_id", "gif_name", "description"):
        return [Source("agqa", file.path, from_csv)]
    return []
