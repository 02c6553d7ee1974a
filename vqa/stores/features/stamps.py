"""What ties a run to the features that it read: a short stamp for each video of each set."""

from collections.abc import Mapping
from typing import Any

from vqa.common.console import counted
from vqa.common.errors import some

Stamps = dict[str, dict[str, str]]  # feature set -> video -> what its features were made from


def stamp_of(provenance: Mapping[str, Any]) -> str:
    return f"{provenance['source']['sha256'][:20]} {provenance['precision']}"


def file_of(stamp: str) -> str:
    return stamp.partition(" ")[0]


def changes(was: Stamps, now: Stamps) -> list[str]:
    """In words. Videos that only one side knows show up as other records, not here."""
    changed = {
        name: sorted(v for v, stamp in stamps.items() if was.get(name, {}).get(v, stamp) != stamp)
        for name, stamps in now.items()
    }
    return [
        f"the {name} of {counted(len(videos), 'video')} changed ({some(videos, 3)})"
        for name, videos in changed.items()
        if videos
    ]
