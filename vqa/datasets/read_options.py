"""The user's choices of how an annotation file is read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError

# In the TO half of --video-names: {}, {:05}, {:lower} or {:upper}.
_FORMAT_FIELD = re.compile(r"\{(?::(?P<format>0\d+|lower|upper))?\}")


@dataclass(frozen=True)
class ReadOptions:
    """The options --column, --spans, --unlabelled, --video-names and --skip-bad-rows."""

    columns: Mapping[str, str] = field(default_factory=dict)  # role -> path, or paths with commas
    spans: bool | None = None  # By default, a sheet's spans are used and TVQA's are not.
    unlabelled: tuple[str, ...] = ()  # answers that count as missing, in lower case
    video_names: str | None = None  # a pattern for `rename_video`
    skip_bad_rows: bool = False
    spans_in_ids: bool = False  # whether a video's name such as cat_1.5_4 means a span of `cat`
    mixes_open_and_choice: bool = False  # Scoring allows both kinds in one file; a model does not.
    evidence_files: tuple[Path, ...] = ()  # in NExT-GQA's layout, as the user named them

    def __post_init__(self) -> None:
        """Refuse an invalid --video-names pattern before any file is read."""
        if self.video_names:
            _parse_rename_pattern(self.video_names)

    def remembered(self) -> dict[str, Any]:
        """Return the options to store with a data set, so that later commands need not repeat them.

        Options that the user did not give are left out.
        """
        options = {
            "spans": self.spans,
            "unlabelled": list(self.unlabelled),
            "video_names": self.video_names,
            "spans_in_ids": self.spans_in_ids or None,
        }
        return {name: value for name, value in options.items() if value not in (None, [])}


def normalise_placeholders(answers: Iterable[str]) -> tuple[str, ...]:
    """Normalise the values of --unlabelled: stripped, in lower case, sorted and without repeats."""
    return tuple(sorted({answer.strip().lower() for answer in answers}))


def _parse_rename_pattern(pattern: str) -> tuple[re.Pattern[str], str]:
    """Split a --video-names pattern, [FROM=]TO, into a regex for FROM and the template TO.

    The regex captures the part of a name that {} stands for.
    """
    from_template, _, to_template = pattern.rpartition("=")
    from_template = from_template or "{}"
    if from_template.count("{}") != 1 or len(_FORMAT_FIELD.findall(to_template)) != 1:
        raise VqaError(
            "--video-names is a pattern with one {}, such as 'video{}', '{:05}' or 'v_{}={}'; "
            f"got {pattern}."
        )
    prefix, suffix = from_template.split("{}")
    return re.compile(f"{re.escape(prefix)}(.+){re.escape(suffix)}"), to_template


def rename_video(name: str, pattern: str) -> str:
    """Apply a --video-names pattern to a name: "clip_{}={:03}" turns "a/clip_7" into "a/007".

    A name that does not fit the pattern is returned unchanged.
    """
    from_regex, to_template = _parse_rename_pattern(pattern)
    folder, slash, file_name = name.rpartition("/")
    match = from_regex.fullmatch(file_name)
    if not match:
        return name
    new_name = _FORMAT_FIELD.sub(lambda slot: _apply_format(match[1], slot["format"]), to_template)
    return folder + slash + new_name


def _apply_format(text: str, text_format: str | None) -> str:
    """Apply the format "lower", "upper", or a width to pad to with zeros, such as "05"."""
    if text_format is None:
        return text
    if text_format == "lower":
        return text.lower()
    if text_format == "upper":
        return text.upper()
    return text.zfill(int(text_format))
