"""Reading SRT, WebVTT and ASS subtitles as plain timed text."""

import html
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pysubs2
from pysubs2.formats import autodetect_format

from vqa.common.errors import VideoError
from vqa.media.tracks import Cue

_TIME = r"(?:\d+:)?\d{1,2}:\d{1,2}[.,]\d{1,3}"
_TIMING_LINE = re.compile(rf"\s*{_TIME}\s*-+>\s*{_TIME}")
_TRACE_OF_TIMING = re.compile(r"\d:\d+[.,]?\d*\s*-+>|-->\s*\d+:\d")
_WORD_TIME_TAG = re.compile(rf"<{_TIME}>")  # WebVTT's, for karaoke and automatic captions
_ASS_COMMAS = 9  # in a Dialogue line, before its text
# A cue continues the one before it if it follows sooner than any frame could.
_CONTINUATION_SECONDS = 0.015


def read_subtitles(path: Path) -> list[Cue]:
    """Return the plain cues of a subtitle file. If it is damaged, a VideoError names it."""
    try:
        return _parse(path.read_bytes())
    except OSError as error:
        raise VideoError(f"its subtitles {path} cannot be read ({error.strerror}).") from None
    except UnicodeError:
        raise VideoError(f"its subtitles {path} are not UTF-8 text. Save them as UTF-8.") from None
    except ValueError as error:
        raise VideoError(
            f"its subtitles {path} are damaged ({error}). Mend or remove that file."
        ) from None


@lru_cache(maxsize=2)  # Each span of a video asks for the same file.
def _parse(content: bytes) -> list[Cue]:
    """Return the plain cues in a subtitle file's bytes, or raise a ValueError with the fault."""
    text = content.decode(json.detect_encoding(content))  # This honours a byte order mark.
    if "\0" in text:
        raise ValueError("the file has null bytes")
    rows = re.split(r"\r*\n|\r", text)
    text = "\n".join(rows)
    file_format = _detect_format(text)
    if file_format in ("ass", "ssa"):
        _require_whole_dialogue_lines(rows)
    else:
        _require_whole_timings(rows, cues_are_numbered=file_format == "srt")
        if file_format == "vtt":
            text = _without_vtt_extras(text)
        text += "\n\n0\n"  # pysubs2 takes a number that ends a cue for the number of the next.
    events = pysubs2.SSAFile.from_string(text, file_format).get_text_events()
    cues = []
    for event in events:
        if event.end < event.start:
            raise ValueError(f"the cue at {event.start / 1000:g} s ends before it starts")
        markup = html.unescape(event.text) if file_format == "vtt" else event.text
        cues.append(Cue(event.start / 1000, event.end / 1000, markup))
    return plain_cues(cues)


def _detect_format(text: str) -> str:
    """Return the format that the content shows, as a file's extension is often wrong."""
    try:
        file_format = autodetect_format(text)
    except pysubs2.FormatAutodetectionError:
        file_format = "unknown"
    if file_format not in ("srt", "vtt", "ass", "ssa"):
        raise ValueError("the file holds no SRT, WebVTT or ASS")
    return file_format


def _require_whole_timings(rows: list[str], *, cues_are_numbered: bool) -> None:
    """Refuse a cue whose times are broken, which pysubs2 would join to the cue before it."""
    for index, row in enumerate(rows):
        follows_cue_number = (
            cues_are_numbered
            and index >= 2
            and not rows[index - 2].strip()
            and rows[index - 1].strip().isdecimal()
            and bool(row.strip())
        )
        should_be_timing = follows_cue_number or _TRACE_OF_TIMING.search(row)
        if should_be_timing and not _is_timing(row, is_srt=cues_are_numbered):
            raise ValueError(f"line {index + 1} has no valid start and end")


def _is_timing(row: str, *, is_srt: bool) -> bool:
    """Return whether a line of an SRT or a WebVTT file gives a cue's start and end."""
    reader = pysubs2.formats.SubripFormat if is_srt else pysubs2.formats.WebVTTFormat
    return bool(_TIMING_LINE.match(row)) and len(reader.TIMESTAMP.findall(row)) == 2


def _require_whole_dialogue_lines(rows: list[str]) -> None:
    """Refuse an ASS line that is cut off, which pysubs2 would read as a cue without text."""
    for number, row in enumerate(rows, start=1):
        if row.startswith("Dialogue:") and row.count(",") < _ASS_COMMAS:
            raise ValueError(f"line {number} is cut off")


def _without_vtt_extras(text: str) -> str:
    """Remove WebVTT's comments, styles, cue names and word times, which pysubs2 reads as text."""
    cue_blocks = []
    for block in _WORD_TIME_TAG.sub("", text).split("\n\n"):
        rows = block.split("\n")
        timing_indices = [index for index, row in enumerate(rows) if _TIMING_LINE.match(row)]
        if timing_indices:
            cue_blocks.append("\n".join(rows[timing_indices[0] :]))
    return "\n\n0\n".join(cue_blocks)


def plain_cues(cues: Iterable[Cue]) -> list[Cue]:
    """Return cues in the order of their starts, each with one row of text and no styling.

    Rolling captions show each row in several cues. Only the first of them keeps it.
    """
    plain: list[Cue] = []
    previous_rows: list[str] = []
    previous_end = float("-inf")
    for cue in sorted(cues, key=lambda cue: cue.start):
        rows = _plain_rows(cue.markup)
        if not rows:
            continue
        new_rows = rows
        if cue.start <= previous_end + _CONTINUATION_SECONDS:
            new_rows = _without_repeated_rows(rows, previous_rows)
        if new_rows:
            plain.append(Cue(cue.start, cue.end, " ".join(new_rows)))
        else:
            plain[-1] = plain[-1]._replace(end=max(plain[-1].end, cue.end))
        previous_rows, previous_end = rows, cue.end
    return plain


def _plain_rows(markup: str) -> list[str]:
    """Return the rows of text that a cue shows. A drawing has none."""
    event = pysubs2.SSAEvent(text=markup)
    if "\\p" in markup and event.is_drawing:
        return []
    rows = (" ".join(row.split()) for row in event.plaintext.splitlines())
    return [row for row in rows if row]


def _without_repeated_rows(rows: list[str], previous_rows: list[str]) -> list[str]:
    """Drop the first rows of a cue if the cue before it ended with them."""
    for count in range(min(len(rows), len(previous_rows)), 0, -1):
        if rows[:count] == previous_rows[-count:]:
            return rows[count:]
    return rows
