"""Stores of frames, and tiny backbones to train on them."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from tests import helpers
from vqa.extract.extractors.frames import FrameExtractor
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.networks.loaded import Networks
from vqa.extract.recipes import RecipeOptions
from vqa.media.frames import Frames
from vqa.stores.features.store import Store

BACKBONE = "test_resnet"
SIZE = 64


def write_backbone(path, name=BACKBONE, *, ignores_blue=False):
    """Random weights for one of timm's tiny models."""
    import timm

    torch.manual_seed(0)
    weights = timm.create_model(name).state_dict()
    for key, tensor in weights.items():
        if key.endswith("weight") and not tensor.any():  # A residual branch starts switched off.
            tensor.fill_(0.5)
    if ignores_blue:
        weights["conv1.0.weight"][:, 2] = 0
    save_file(weights, path)
    return Path(path)


def colour_frames(name, colours):
    """One frame for each colour, with blotches that are the video's own."""
    blotches = np.random.default_rng(int(name)).integers(-25, 25, (len(colours), 6, 8, 1))
    paint = np.array([helpers.PAINT[colour] for colour in colours])[:, None, None]
    return (paint + blotches).astype(np.uint8).repeat(8, 1).repeat(8, 2)


def provenance(video):
    source = {"path": f"{video}.mp4", "sha256": video, "stamp": [0, 0, 0]}
    return {"source": source, "recipe": "toy", "precision": "fp32", "decoder": "none"}


def write_store(path, pixels_by_video, weights):
    """Store each video's two frames, and their grids, as the extractors compute them."""
    options = RecipeOptions(
        backbone=BACKBONE,
        backbone_weights=str(weights),
        grid_size=SIZE,
        grid_frames=2,
        frame_count=2,
    )
    specs = {
        extractor.name: extractor.resolve(options, None)
        for extractor in (FrameExtractor(), GridExtractor())
    }
    networks = Networks(specs, "fp32", torch.device("cpu"))
    store = Store.create(Path(path))
    for name, spec in specs.items():
        store.ensure_set(name, spec.stored_recipe(), spec.extractor.kind)
    for video, pixels in pixels_by_video.items():
        frames = Frames(pixels, np.array([0.5, 1.5]), (0, 2))
        for name, features in networks(dict.fromkeys(specs, frames)).items():
            store.write(name, video, features, provenance(video))
    return store
