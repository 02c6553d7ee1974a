"""Checks that videos may join a feature set whose recipe differs in how it reads unusual videos."""

from collections.abc import Mapping

from vqa.common.errors import VqaError, list_first_few
from vqa.media.limits import NOT_TONE_MAPPED, TONE_MAPPED
from vqa.stores import migrations
from vqa.stores.features.store import Recipe


def require_same_reading(
    source_name: str, source_recipe: Recipe, decoders: Mapping[str, str], target_recipe: Recipe
) -> None:
    """Raise VqaError unless the target's recipe would have read these videos as the source's did.

    `decoders` has the recorded decoder of each video that is to be copied.
    """
    source_tone_maps = migrations.tone_maps_hdr(source_recipe)
    if not decoders or source_tone_maps == migrations.tone_maps_hdr(target_recipe):
        return
    if source_tone_maps:
        if videos := [video for video in decoders if decoders[video] == TONE_MAPPED]:
            raise VqaError(
                f"{source_name} has tone-mapped HDR videos ({list_first_few(videos)}), and the "
                "set that they would join was made without tone mapping. Keep them in another "
                "--store, or extract all the videos into a new set with `vqa extract --name NAME`."
            )
        return
    if videos := [video for video in decoders if decoders[video] == NOT_TONE_MAPPED]:
        problem = f"has HDR videos that were not tone-mapped ({list_first_few(videos)})"
    else:
        problem = f"did not record which of its videos are HDR ({list_first_few(decoders)})"
    raise VqaError(
        f"{source_name} {problem}, and the set that they would join tone-maps HDR videos. Extract "
        "the videos into that set instead, or merge both stores into a new --store."
    )
