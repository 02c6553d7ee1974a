"""Checks that videos may join a feature set whose recipe differs in how it reads unusual videos."""

from collections.abc import Mapping

from vqa.common.errors import VqaError, list_first_few
from vqa.media.reading_rules import rules_applied, rules_gained
from vqa.stores.features.store import Recipe
from vqa.stores.migrations import NOT_TONE_MAPPED


def require_same_reading(
    source_name: str, source_recipe: Recipe, decoders: Mapping[str, str], target_recipe: Recipe
) -> None:
    """Raise VqaError unless the target set would have decoded these videos as the source did.

    A recipe (a feature set's settings) may lack newer rules for decoding, such as tone-mapping HDR.
    `decoders` has the recorded decoder of each video that is to be copied, which shows the rules
    that were applied to it.
    """
    for rule in rules_gained(older=target_recipe, newer=source_recipe):
        if videos := [video for video in decoders if rule in rules_applied(decoders[video])]:
            raise VqaError(
                f"{source_name} has {rule.videos} ({list_first_few(videos)}), and the set that "
                "they would join is too old to read them so. Keep them in another --store, or "
                "extract all the videos into a new set with `vqa extract --name NAME`."
            )
    # The source is older than these rules, so they may have changed any of its videos.
    unknown_rules = rules_gained(older=source_recipe, newer=target_recipe)
    if not decoders or not unknown_rules:
        return
    if videos := [video for video in decoders if decoders[video] == NOT_TONE_MAPPED]:
        problem = f"has HDR videos that were not tone-mapped ({list_first_few(videos)})"
    else:
        problem = f"did not record which of its videos that affects ({list_first_few(decoders)})"
    actions = " and ".join(rule.action for rule in unknown_rules)
    raise VqaError(
        f"The set that these videos would join {actions}, and the older {source_name} {problem}. "
        "Extract the videos into that set instead, or merge both stores into a new --store."
    )
