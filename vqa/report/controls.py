"""The headings and explanations of the controls."""

from collections.abc import Iterable
from typing import NamedTuple

_SWAP_PREFIX = "swapped_"


class Control(NamedTuple):
    heading: str  # A newline is where a terminal breaks it.
    explanation: str = ""

    @property
    def name(self) -> str:
        """The heading on one line."""
        return self.heading.replace("\n", " ")


_BUILT_IN = {
    "commonest_answer": Control(
        "most\ncommon\nanswer", "Most common answer: always give the most common training answer."
    ),
    "commonest_to_question": Control(
        "most common\nfor this\nquestion",
        "Most common for this question: give the most common training answer to the same question.",
    ),
    "swapped_video": Control(
        "swapped\nvideo", "Swapped video: the same model, given another video."
    ),
    "shuffled_frames": Control(
        "shuffled\nframes", "Shuffled frames: the same model, given the frames in a random order."
    ),
    "blind": Control("blind\nrun", "Blind run: a model that gets no video."),
    "whole_video": Control("whole\nvideo", "Whole video: always give all of it as the evidence."),
    "random_span": Control(
        "random\nspan", "Random span: evidence of the same length, placed at random."
    ),
}


def is_swap(key: str) -> bool:
    """Return whether a control takes the whole video, or one feature set, from another video."""
    return key.startswith(_SWAP_PREFIX)


def swapped_set(key: str) -> str | None:
    """Return the feature set that a control swaps alone, as "sound" for "swapped_sound"."""
    if key == "swapped_video_alone":  # A set may itself be called "video".
        return "video"
    return key.removeprefix(_SWAP_PREFIX) if is_swap(key) and key not in _BUILT_IN else None


def describe_control(key: str) -> Control:
    """Return a control's heading and explanation. A user's own control has only its key."""
    if name := swapped_set(key):
        explanation = f"Swapped {name}: only the set {name} comes from another video."
        return Control(key.replace("_", "\n", 1), explanation)
    return _BUILT_IN.get(key, Control(key))


def in_table_order(keys: Iterable[str]) -> list[str]:
    """Sort controls: the built-in ones first, and then the others by name."""
    distinct_keys = set(keys)
    built_in = [key for key in _BUILT_IN if key in distinct_keys]
    return built_in + sorted(distinct_keys - set(built_in))
