"""Finding again the revision of a hub model that a feature set was begun with."""

from collections.abc import Mapping
from typing import Any

from vqa.pretrained import hub
from vqa.pretrained.snapshots import HubName


def at_recorded_revision(source: str, recorded: Mapping[str, Any], weights_sha256: str) -> str:
    """Return `source`, with the set's own revision if it names the set's model and no other.

    `recorded` is the `sources` of the set's recipe, which is empty for a new set.
    """
    recorded_source = recorded.get("weights")
    if recorded_source and source in (recorded_source, HubName.parse(recorded_source).repository):
        return hub.source_with_weights(recorded_source, weights_sha256)
    return source
