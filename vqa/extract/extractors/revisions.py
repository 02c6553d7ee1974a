"""Finding again the revision of a hub model that a feature set was begun with."""

from collections.abc import Mapping
from typing import Any

from vqa.pretrained import hub
from vqa.pretrained.snapshots import HubName


def at_recorded_revision(source: str, recorded: Mapping[str, Any], weights_sha256: str) -> str:
    """Pin a hub model's name to the revision that an existing feature set was extracted with.

    `recorded` says where that set's files came from, and is empty for a new set. `weights_sha256`
    is the hash of its weights. A `source` that names another model or revision is returned as it
    is.
    """
    recorded_source = recorded.get("weights")
    if recorded_source and source in (recorded_source, HubName.parse(recorded_source).repository):
        return hub.source_with_weights(recorded_source, weights_sha256)
    return source
