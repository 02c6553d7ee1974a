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
    # Three phrases for messages:
    cause: str  # why the rule applies to a video
    action: str  # what a set with the rule does
    videos: str  # the videos that it has changed


TONE_MAPPING = ReadingRule(
    recipe_key="hdr",
    mark="tone-mapped",
    cause="it is HDR",
    action="tone-maps HDR videos",
    videos="tone-mapped HDR videos",
)
PLAYER_CLOCK = ReadingRule(
    recipe_key="clock",
    mark="timed as in a player",
    cause="its picture starts late, ends early or jumps in time",
    action="times videos as a player does",
    videos="videos whose picture starts late, ends early or jumps in time",
)
OVER_WHITE = ReadingRule(
    recipe_key="transparency",
    mark="drawn over white",
    cause="it is transparent",
    action="draws transparent videos over white",
    videos="transparent videos drawn over white",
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


def rules_gained(older: Mapping[str, Any], newer: Mapping[str, Any]) -> list[ReadingRule]:
    """Return the rules that the stored recipe `newer` has and `older` lacks."""
    return [rule for rule in rules_lacking(older) if rule.recipe_key in newer]
