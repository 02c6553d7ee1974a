"""The rules of decoding that earlier releases lacked, and that change only some videos' frames.

Decoding always follows every rule. A recipe has a rule's key if its feature set was begun with the
rule, and the store notes in a video's `decoder` which rules changed its frames. So an older set or
run can refuse exactly those videos. Importing this module loads no decoder.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class ReadingRule(NamedTuple):
    recipe_key: str
    mark: str  # what a video's `decoder` gains if the rule changed its frames
    cause: str  # why the rule applies to a video
    videos: str  # the videos that it applies to, once it has changed them


TONE_MAPPING = ReadingRule("hdr", "tone-mapped", "it is HDR", "tone-mapped HDR videos")
PLAYER_CLOCK = ReadingRule(
    "clock",
    "timed as in a player",
    "its picture starts late, ends early or jumps in time",
    "videos whose picture starts late, ends early or jumps in time",
)
OVER_WHITE = ReadingRule(
    "transparency", "drawn over white", "it is transparent", "transparent videos drawn over white"
)
READING_RULES = (TONE_MAPPING, PLAYER_CLOCK, OVER_WHITE)


def describe_decoder(library: str, rules: Iterable[ReadingRule]) -> str:
    """Return what the store records as a video's `decoder`, such as "pyav, tone-mapped"."""
    return ", ".join([library, *(rule.mark for rule in rules)])


def rules_applied(decoder: str) -> list[ReadingRule]:
    """Return the rules that changed the frames of a video with this `decoder`."""
    marks = decoder.split(", ")
    return [rule for rule in READING_RULES if rule.mark in marks]


def rules_lacking(recipe: Mapping[str, Any]) -> list[ReadingRule]:
    """Return the rules that did not exist yet when a stored recipe was made."""
    return [rule for rule in READING_RULES if rule.recipe_key not in recipe]


def conflicting_rule(recipe: Mapping[str, Any], decoder: str) -> ReadingRule | None:
    """Return a rule that changed a video's frames and that the recipe lacks, if there is one."""
    for rule in rules_applied(decoder):
        if rule.recipe_key not in recipe:
            return rule
    return None
