"""Reads an older set's videos again, to find those that newer rules of decoding leave unchanged.

Earlier releases did not record which videos such rules would change, but the files can show it.
"""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from vqa.common.console import Progress
from vqa.common.errors import VideoError
from vqa.datasets.records import parse_clip_id
from vqa.media.discover import content_hash
from vqa.media.reading_rules import ReadingRule, rules_applied
from vqa.media.sampling import DecodeSettings
from vqa.stores.features.store import Store

_FRAME_SIDE = 64  # The pixels are not used.


def find_unaffected(
    store: Store,
    feature: str,
    clips: Collection[str],
    rules: Collection[ReadingRule],
    *,
    quiet: bool,
) -> set[str]:
    """Return the stored clips whose features would be the same under newer rules of decoding.

    A rule, such as tone-mapping HDR, applies only to some videos. Each clip is decoded again to see
    whether one does. A clip whose file has changed or gone is left out.
    """
    from vqa.media.frames import decode

    recipe = store.recipe(feature) or {}
    settings = DecodeSettings(
        max_side=_FRAME_SIDE, folder_fps=recipe.get("folder_fps", DecodeSettings().folder_fps)
    )
    hash_of = cache(content_hash)

    def is_unaffected(clip: str) -> bool:
        """Decode a clip again, and return whether its file is unchanged and no rule applied."""
        provenance = store.attributes(feature, clip)
        if provenance is None:
            return False
        path = Path(provenance["source"]["path"])
        _, span = parse_clip_id(clip)
        try:
            if path.is_fifo() or hash_of(path) != provenance["source"]["sha256"]:
                return False
            decoded = decode(path, [recipe.get("frames", 1)], settings, span=span)
        except (OSError, VideoError):
            return False
        return set(rules).isdisjoint(rules_applied(decoded.decoder))

    unaffected = set()
    label = f"Reading the videos of {store.path} again"
    with Progress(label, total=len(clips), unit="videos", quiet=quiet) as progress:
        for clip in clips:
            if is_unaffected(clip):
                unaffected.add(clip)
            progress.advance()
    return unaffected
