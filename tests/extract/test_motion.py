"""Motion: grids from video models, against the library's own outputs."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.helpers import clock_frame, write_json, write_video
from tests.tiny_models import SIZES, TEXT, VISION
from vqa import VqaError
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.recipes import RecipeOptions
from vqa.media.sampling import Clips
from vqa.stores.features.store import Store

SQUARE = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
# Each family's config, its processor, and its patch tokens as (time, rows, columns, channels).
FAMILIES = {
    "videomae": (
        lambda: transformers.VideoMAEConfig(**VISION, num_frames=4),
        lambda: transformers.VideoMAEImageProcessor(**SQUARE),
        lambda tokens: tokens.reshape(2, 4, 4, -1),
    ),
    "timesformer": (
        lambda: transformers.TimesformerConfig(**VISION, num_frames=4),
        lambda: transformers.VideoMAEImageProcessor(**SQUARE, image_std=[0.2, 0.3, 0.4]),
        lambda tokens: tokens[0, 1:].reshape(4, 4, 4, -1).permute(2, 0, 1, 3),
    ),
    "vivit": (
        lambda: transformers.VivitConfig(
            **SIZES, image_size=32, num_frames=4, tubelet_size=[2, 8, 8]
        ),
        lambda: transformers.VivitImageProcessor(**SQUARE),
        lambda tokens: tokens[0, 1:].reshape(2, 4, 4, -1),
    ),
    "vjepa2": (
        lambda: transformers.VJEPA2Config(
            **SIZES, crop_size=32, patch_size=8, frames_per_clip=4, pred_num_hidden_layers=1
        ),
        transformers.VJEPA2VideoProcessor,
        lambda tokens: tokens.reshape(2, 4, 4, -1),
    ),
    "xclip": (
        lambda: transformers.XCLIPConfig(
            text_config=TEXT,
            vision_config=VISION | {"num_frames": 4, "mit_hidden_size": 16},
            projection_dim=16,
        ),
        lambda: transformers.VideoMAEImageProcessor(**SQUARE),
        lambda tokens: tokens[:, 1:].reshape(4, 4, 4, -1),
    ),
}


def save_model(family):
    make_config, make_processor, _ = FAMILIES[family]
    model = transformers.AutoModel.from_config(make_config()).eval()
    processor = make_processor()
    model.save_pretrained(family)
    processor.save_pretrained(family)
    return model, processor


def resolve(folder, **options):
    return GridExtractor().resolve(RecipeOptions(backbone=folder, **options), pinned=None)


@torch.inference_mode()
def library_output(model, processor, frames):
    options = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
    encode = getattr(model, "get_video_features", model)
    return encode(**processor([list(frames)], **options))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_grid_is_the_librarys_output_averaged_over_the_clip(family):
    model, processor = save_model(family)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    rows = np.array([[2, 3, 4, 5], [0, 1, 2, 3], [2, 3, 4, 5]])
    spec = resolve(family)
    network = GridExtractor().load_network(spec, torch.device("cpu"), "fp32")
    (grids,) = network([Clips(pixels, rows, seconds=rows / 10, interval=(1, 7))])
    assert grids.seconds.tolist() == [2, 4, 6]
    for index, clip_rows in enumerate(rows):
        output = library_output(model, processor, pixels[clip_rows])
        expected = FAMILIES[family][2](output.last_hidden_state).mean(0)
        np.testing.assert_allclose(grids.features[index], expected, atol=2e-3, rtol=2e-3)
        if family == "xclip":
            np.testing.assert_allclose(grids.pooled[index], output.pooler_output[0], atol=5e-3)


@pytest.mark.slow
def test_the_command_stores_grids_that_show_the_order_of_frames(cli, in_process):
    save_model("videomae")
    frames = [clock_frame(index) for index in range(40)]
    write_video(Path("videos/forwards.mp4"), frames)
    command = ("extract", "--videos", "videos", "--store", "store", "--name", "motion")
    cli(*command, "--features", "grids", "--backbone", "videomae", "--grid-frames", 2)
    write_video(Path("videos/backwards.mp4"), frames[::-1])
    cli(*command)  # The set's recipe supplies the backbone.
    forwards, backwards = (Store("store").read("motion", way) for way in ("forwards", "backwards"))
    assert forwards.features.shape == backwards.features.shape == (2, 4, 4, 16)
    assert forwards.seconds.tolist() == [1, 3]
    assert not np.allclose(forwards.features, backwards.features[::-1], atol=0.01)


def test_clips_are_asked_for_at_the_models_own_rate_and_size():
    save_model("videomae")
    assert resolve("videomae").input_request().sampling == (8, 4, 7.5, 32, 32)
    write_json(Path("videomae/video_preprocessor_config.json"), {"fps": 12})
    assert resolve("videomae", grid_frames=3).input_request().sampling == (3, 4, 12, 32, 32)
    with pytest.raises(VqaError, match="reads only frames of 32 px"):
        resolve("videomae", grid_size=64)


def test_a_video_model_of_an_unknown_family_is_refused_by_its_config_alone():
    write_json(Path("config.json"), {"model_type": "other", "num_frames": 8})
    with pytest.raises(VqaError, match="one of the types videomae"):
        resolve(".")
