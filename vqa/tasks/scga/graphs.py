"""A video as SCGA's graph. Its nodes are objects or, if the features have no boxes, frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.datasets.records import Dialogue
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.graph import video_edges
from vqa.model.scga.model import VideoGraphs
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.store import Recipe
from vqa.stores.features.tables import Table
from vqa.tasks.batching import sample_feature_vectors
from vqa.tasks.evidence import step_spans
from vqa.tasks.feature_view import FeatureView, Shape
from vqa.tasks.video_reader import VideoReader

WHOLE_FRAME_BOX = np.array([0, 0, 1, 1], np.float32)  # left, top, width, height


class DrawnGraph(NamedTuple):
    """One video's graph, for a picture."""

    nodes: Objects
    edges: np.ndarray  # (frames * objects, frames * objects)
    detector_recipe: Recipe | None  # None if the nodes are whole frames


def _uses_only_pooled_vectors(view: FeatureView | None) -> bool:
    """Whether a frame's node is just its pooled vector, as it is for a single set that has them.

    A backbone's pooled vector generalises to new videos better than the mean of its grid does.
    """
    return view is not None and view.pooled is not None and len(view.joined_sets) == 1


def pooled_width(view: FeatureView | None) -> int:
    """Return the width of the view's pooled vectors, or 0 if it has none."""
    if view is None or view.pooled is None:
        return 0
    _, width = view.pooled
    return width


def node_shape(view: FeatureView | None) -> Shape | None:
    """Return (frames, nodes per frame, channels) of a video's graph, or None without a graph."""
    if view is None or not view.joined_sets:
        return None
    if view.has_boxes:
        return view.shape
    grid_channels = 0 if _uses_only_pooled_vectors(view) else view.shape[-1]
    return view.shape[0], 1, grid_channels + pooled_width(view)


def protocol(view: FeatureView | None) -> dict[str, str]:
    """Say for the report whether the graph joins objects, or frames in time."""
    if view is None or not view.joined_sets:
        return {}
    return {"graph": "objects" if view.has_boxes else "time"}


def has_gaps(view: FeatureView | None) -> bool:
    """Whether the nodes' features have sound, whose channels are NaN where there is none."""
    return view is not None and view.has_sound


def _with_nodes_for_sound(objects: Objects) -> Objects:
    """Give each frame that has sound, but no object to carry it, a node that fills the frame."""
    has_sound = ~np.isnan(objects.features[:, 0]).any(1)
    needs_node = has_sound & ~objects.valid.any(1)
    valid, boxes = objects.valid.copy(), objects.boxes.copy()
    valid[needs_node, 0] = True
    boxes[needs_node, 0] = WHOLE_FRAME_BOX
    return replace(objects, valid=valid, boxes=boxes)


def nodes_of(video: Grids | Objects, view: FeatureView | None) -> Objects:
    """Return a video's objects, or else turn each frame into one object that fills the frame.

    Such objects all have the same box and label, so Eq. 13 joins each to the frames next to it.
    """
    if isinstance(video, Objects):
        return _with_nodes_for_sound(video) if has_gaps(view) else video
    channels = []
    if not _uses_only_pooled_vectors(view):
        grid_means = torch.from_numpy(video.features).float().mean((1, 2))
        channels.append(grid_means.half().numpy())
    if video.pooled is not None:
        channels.append(video.pooled)
    shape = len(video.features), 1
    return Objects(
        features=np.concatenate(channels, 1)[:, None],
        boxes=np.tile(WHOLE_FRAME_BOX, (*shape, 1)),
        labels=np.ones(shape, np.int64),
        scores=np.ones(shape, np.float32),
        valid=np.ones(shape, bool),
        seconds=video.seconds,
    )


def sample_node_features(train: Table, videos: VideoReader, view: FeatureView | None) -> Tensor:
    """Return a sample (n, C) of the features of the training videos' nodes."""
    return sample_feature_vectors(train, lambda clip: nodes_of(videos(clip), view))


def batch(
    dialogues: Sequence[Dialogue], videos: VideoReader | None, config: ScgaConfig
) -> VideoGraphs | None:
    """Build a graph for each distinct clip of `dialogues`, which lists each question's dialogue.

    Its nodes are the objects of all frames. A model that is blind, or reads only speech, gets None.
    """
    if videos is None or not videos.view.joined_sets:
        return None
    dialogue_by_clip = {dialogue.clip: dialogue for dialogue in dialogues}
    index_of_clip = {clip: index for index, clip in enumerate(dialogue_by_clip)}
    nodes_by_video = [nodes_of(videos(clip), videos.view) for clip in index_of_clip]
    spans = [
        step_spans(nodes.seconds, dialogue)
        for nodes, dialogue in zip(nodes_by_video, dialogue_by_clip.values(), strict=True)
    ]
    features = torch.from_numpy(np.stack([nodes.features for nodes in nodes_by_video]))
    boxes = torch.from_numpy(np.stack([nodes.boxes for nodes in nodes_by_video]))
    labels = torch.from_numpy(np.stack([nodes.labels for nodes in nodes_by_video]))
    valid = torch.from_numpy(np.stack([nodes.valid for nodes in nodes_by_video]))
    return VideoGraphs(
        features=features.flatten(1, 2),
        boxes_xywh=boxes.flatten(1, 2),
        valid=valid.flatten(1, 2),
        edges=video_edges(boxes, labels, config.spatial_threshold, config.temporal_threshold),
        video=torch.tensor([index_of_clip[dialogue.clip] for dialogue in dialogues]),
        step_spans=torch.from_numpy(np.stack(spans)),
    )


def graph_to_draw(
    video: Grids | Objects | None, batch_graphs: VideoGraphs | None, view: FeatureView | None
) -> DrawnGraph | None:
    """Collect what a picture needs of the graph of a batch's one video, or None if it is blind."""
    if video is None or batch_graphs is None or view is None:
        return None
    recipes = (view.recipes[name] for name, kind in view.sets.items() if kind == "objects")
    edges = batch_graphs.edges[0].cpu().numpy()
    return DrawnGraph(nodes_of(video, view), edges, detector_recipe=next(recipes, None))
