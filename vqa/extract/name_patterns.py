"""Guessing the `--video-names` pattern that turns the records' video names into the files'."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import product
from string import digits
from typing import NamedTuple

from vqa.datasets.read_options import rename_video
from vqa.extract.naming import bare_name

NAMES_TO_SAMPLE = 500
# A prefix such as "video" or "v_", then the name proper, then a suffix such as ".npy" or "_rgb".
_AFFIXED_NAME = re.compile(r"([^\d_.-]*[_-]?).*?(\.\w+|_[a-z]\w*|)", re.DOTALL)
_ZERO_PADDED_NUMBER = re.compile(r"\b0\d+|(?<=\D)0\d+")


class _Affixes(NamedTuple):
    prefix: str
    suffix: str


class _Candidate(NamedTuple):
    pattern: str  # a value for `--video-names`
    cause: str  # the difference that it mends, such as "a prefix and lost zeros"


def suggest_video_names(unmatched_names: Collection[str], videos: Collection[str]) -> str | None:
    """Return a message with the `--video-names` pattern that matches the most names to videos.

    Return None unless the pattern accounts for at least half of the names or of the videos.
    """
    video_names = {bare_name(video) for video in videos}
    # A name that a video has is unmatched because of its folder, which no pattern mends.
    record_names = _sample_evenly({bare_name(name) for name in unmatched_names} - video_names)
    if not record_names:
        return None

    def names_matched_by(candidate: _Candidate) -> list[str]:
        """Return the records' names that this pattern turns into the name of a video."""
        return [
            name for name in record_names if rename_video(name, candidate.pattern) in video_names
        ]

    def most_matches_then_shortest(candidate: _Candidate) -> tuple[int, int]:
        return len(names_matched_by(candidate)), -len(candidate.pattern)

    candidates = _candidate_patterns(record_names, _sample_evenly(video_names))
    best = max(candidates, key=most_matches_then_shortest)
    matched = names_matched_by(best)
    share_of_names = len(matched) / len(record_names)
    # The names are a sample, so its share of matches is scaled up to all the unmatched names.
    share_of_videos = share_of_names * len(unmatched_names) / len(video_names)
    if share_of_names < 0.5 and share_of_videos < 0.5:
        return None
    return (
        f"The likely cause is {best.cause}: the sheet has {matched[0]}, and the video is "
        f"{rename_video(matched[0], best.pattern)}. Pass --video-names {shlex.quote(best.pattern)}."
    )


def _sample_evenly(names: Collection[str]) -> list[str]:
    """Return about `NAMES_TO_SAMPLE` of the names, spread evenly over their sorted order."""
    return sorted(names)[:: max(1, len(names) // NAMES_TO_SAMPLE)]


def _candidate_patterns(record_names: list[str], video_names: list[str]) -> Iterator[_Candidate]:
    """Yield patterns that strip likely affixes from the records' names, and add the videos'.

    For example, "vid{}={}.clip" would turn the name "vid7" into "7.clip".
    """
    placeholders = _likely_placeholders(video_names)
    for old, new in product(_likely_affixes(record_names), _likely_affixes(video_names)):
        if re.search("[{}=]", "".join([*old, *new])):
            continue  # These characters have a meaning in a pattern.
        strip = f"{old.prefix}{{}}{old.suffix}=" if old.prefix or old.suffix else ""
        for placeholder, placeholder_cause in placeholders.items():
            pattern = f"{strip}{new.prefix}{placeholder}{new.suffix}"
            yield _Candidate(pattern, cause=_describe_cause(old, new, placeholder_cause))


def _likely_placeholders(video_names: list[str]) -> dict[str, str]:
    """Return the placeholders to try in a pattern, each with the difference that it mends."""
    placeholders = {"{}": "", "{:lower}": "letter case", "{:upper}": "letter case"}
    padded_widths = Counter(
        len(number) for name in video_names for number in _ZERO_PADDED_NUMBER.findall(name)
    )
    for width, _count in padded_widths.most_common(2):
        # Such as {:05}, which pads a number with zeros to five digits.
        placeholders[f"{{:0{width}}}"] = "lost zeros"
    return placeholders


def _likely_affixes(names: list[str]) -> list[_Affixes]:
    """Return the prefixes and suffixes that most of the names may carry, alone and in pairs."""
    shared_prefix = _common_prefix(names)
    shared_suffix = _common_prefix([name[::-1] for name in names])[::-1]
    matches = filter(None, map(_AFFIXED_NAME.fullmatch, names))
    frequent = Counter(_Affixes(*match.groups()) for match in matches).most_common(2)
    pairs = [_Affixes(shared_prefix, shared_suffix), *(pair for pair, _count in frequent)]

    affixes = [_Affixes("", "")]
    for pair in pairs:
        # Digits next to the name proper are part of its number.
        prefix = pair.prefix.rstrip(digits)
        suffix = pair.suffix.lstrip(digits)
        affixes += [_Affixes(prefix, ""), _Affixes("", suffix), _Affixes(prefix, suffix)]
    return list(dict.fromkeys(affixes))


def _common_prefix(names: list[str]) -> str:
    """Return the longest string with which all the names start."""
    prefix = names[0]
    for name in names:
        while not name.startswith(prefix):
            prefix = prefix[:-1]
    return prefix


def _describe_cause(old: _Affixes, new: _Affixes, placeholder_cause: str) -> str:
    """Put into words how the records' names, with `old` affixes, differ from the videos'."""
    causes = []
    if old.prefix != new.prefix:
        causes.append("a prefix")
    if placeholder_cause:
        causes.append(placeholder_cause)
    if old.suffix != new.suffix:
        causes.append("an extension" if "." in old.suffix + new.suffix else "a suffix")
    return " and ".join(causes)
