"""A video as SCGA's graph: of its objects or, where there are no boxes, of its moments."""

from typing import Any

import numpy as np
import torch

from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.graph import video_edges
from vqa.model.scga.model import VideoGraphs
from vqa.stores.features.kinds import Grids, Objects
from vqa.tasks.base import Videos
from vqa.tasks.feature_view import FeatureView, Shape


def _by_summary(view: FeatureView | None) -> bool:
    """A backbone's own summary of a frame holds on new footage better than its grid's mean."""
    return bool(view and view.pooled and len(view.sets) == 1)


def node_shape(view: FeatureView | None) -> Shape | None:
    if view is None or view.has_boxes:
        return view.shape if view else None
    means = 0 if _by_summary(view) else view.shape[-1]
    return view.shape[0], 1, means + (view.pooled[1] if view.pooled else 0)


def facts(view: FeatureView | None) -> dict[str, str]:
    return {"graph": "objects" if view.has_boxes else "time"} if view else {}


def nodes_of(seen: Grids | Objects, view: FeatureView | None) -> Objects:
    """A whole frame is one node, which Eq. 13 then joins to the frames next to it."""
    if isinstance(seen, Objects):
        return seen
    parts = [] if seen.pooled is None else [seen.pooled]
    if not _by_summary(view):
        parts.insert(0, torch.from_numpy(seen.features).float().mean((1, 2)).half().numpy())
    features = np.concatenate(parts, 1)
    each = np.ones((len(features), 1), np.float32)
    whole = each[..., None] * np.array([0, 0, 1, 1], np.float32)
    return Objects(features[:, None], whole, each.astype(np.int64), each, each > 0, seen.seconds)


def batch(
    names: list[str], videos: Videos, view: FeatureView | None, config: ScgaConfig
) -> VideoGraphs:
    distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
    stored = [nodes_of(videos(name), view) for name in distinct]
    features, boxes, labels, valid = (
        torch.from_numpy(np.stack([getattr(one, part) for one in stored]))
        for part in ("features", "boxes", "labels", "valid")
    )
    edges = video_edges(boxes, labels, config.spatial_threshold, config.temporal_threshold)
    features, boxes, valid = (x.flatten(1, 2) for x in (features, boxes, valid))
    return VideoGraphs(features, boxes, valid, edges, torch.tensor([distinct[n] for n in names]))


def drawable(seen: Any, view: FeatureView | None) -> tuple[Objects | None, dict[str, Any]]:
    """The nodes, and the recipe of the detector that labelled them, if one did."""
    if view is None:
        return None, {}
    detectors = (view.recipes[name] for name, kind in view.sets.items() if kind == "objects")
    return nodes_of(seen, view), next(detectors, {})
