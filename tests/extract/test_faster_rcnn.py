import os
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, box_iou

import vqa
from tests.helpers import start, write_video
from vqa.extract.extractors.objects import ObjectExtractor
from vqa.extract.networks import zoo
from vqa.extract.recipes import RecipeOptions

SIDE = 96
COLOURS = [(230, 30, 30), (30, 30, 230)]
SMALL = """
MODEL:
  PIXEL_STD: [60.0, 60.0, 60.0]
  BACKBONE: {FREEZE_AT: 0}
  RESNETS: {NORM: BN, STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 8, WIDTH_PER_GROUP: 4, OUT_FEATURES: [res4]}
  ANCHOR_GENERATOR: {SIZES: [[32]], ASPECT_RATIOS: [[1.0]]}
  RPN: {POST_NMS_TOPK_TRAIN: 12, POST_NMS_TOPK_TEST: 12, IOU_THRESHOLDS: [0.3, 0.5]}
  ROI_HEADS: {NAME: Res5ROIHeads, NUM_CLASSES: 2, BATCH_SIZE_PER_IMAGE: 12, POSITIVE_FRACTION: 0.5, NMS_THRESH_TEST: 0.2}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 6}
INPUT: {MIN_SIZE_TEST: 96}
"""  # noqa: E501


@pytest.fixture(autouse=True)
def _detectron2():
    pytest.importorskip("detectron2")


def scene(generator):
    """Return a picture of a red and a blue square in opposite halves, and their corners."""
    pixels, boxes = np.full((SIDE, SIDE, 3), 128, np.uint8), []
    for colour, half in zip(COLOURS, generator.permutation(2), strict=True):
        side = generator.integers(28, 37)
        left, top = 48 * half + generator.integers(0, 12), generator.integers(0, SIDE - side)
        pixels[top : top + side, left : left + side] = colour
        boxes.append([left, top, left + side, top + side])
    return pixels, torch.tensor(boxes).float()


def build_detectron2_model(name):
    from detectron2.modeling import build_model

    config = zoo.read_config(str(name))
    config.MODEL.DEVICE = "cpu"
    return config, build_model(config)


def load_detector(config, weights, **options):
    from vqa.extract.networks.faster_rcnn import FasterRcnn

    options = RecipeOptions(
        detector="faster-rcnn", detector_config=config, detector_weights=weights, **options
    )
    spec = ObjectExtractor().resolve(options, None)
    return FasterRcnn(spec.recipe, spec.weights, torch.device("cpu"), "fp32")


@pytest.mark.slow
@pytest.mark.parametrize("name", [zoo.DEFAULT_CONFIG, "COCO-Detection/faster_rcnn_R_50_FPN_1x"])
def test_equals_default_predictor(tmp_path, name):
    from detectron2.engine import DefaultPredictor

    config, model = build_detectron2_model(name)
    with torch.no_grad():
        for key, value in model.state_dict().items():  # Keeps untrained activations in range.
            if key.endswith("norm.weight"):
                low, high = (0.01, 0.02) if "stem" in key else (0.4, 0.7)
                value.uniform_(low, high)
        classes = model.roi_heads.box_predictor.cls_score
        classes.weight.normal_(std=0.3)
        # Each class has a twin, so that every region is found under two labels.
        classes.weight[1::2], classes.bias[1::2] = classes.weight[:-1:2], -0.002
    arrays = {key: value.numpy() for key, value in model.state_dict().items()}
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}))
    config.merge_from_list(["MODEL.WEIGHTS", str(tmp_path / "w.pkl"), "INPUT.MIN_SIZE_TEST", 160])
    config.merge_from_list(
        ["MODEL.RPN.POST_NMS_TOPK_TEST", 20, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.01]
    )
    pixels = np.random.default_rng(0).integers(0, 255, (160, 208, 3), np.uint8)
    expected = DefaultPredictor(config)(pixels[..., ::-1])["instances"][:6]
    detector = load_detector(
        name, tmp_path / "w.pkl", object_size=160, proposals=20, min_score=0.01
    )
    (distinct,) = detector(pixels[None])
    detector.recipe = replace(detector.recipe, regions=None)  # As in a recipe of store format 1.
    (actual,) = detector(pixels[None])
    assert len(distinct.features[:6].unique(dim=0)) == 6 > len(actual.features[:6].unique(dim=0))
    assert len(expected) == 6
    assert actual.labels[:6].tolist() == expected.pred_classes.tolist()
    torch.testing.assert_close(actual.scores[:6], expected.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        actual.corners[:6] * torch.tensor([208, 160] * 2),
        expected.pred_boxes.tensor,
        atol=0.01,
        rtol=0,
    )
    assert actual.features.shape[1] == (2048 if "C4" in name else 1024)


def train_on_shapes(config):
    from detectron2.structures import Boxes, Instances
    from detectron2.utils.events import EventStorage

    _, model = build_detectron2_model(config)
    generator = np.random.default_rng(0)
    steps = 160
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    with EventStorage():
        for _ in range(steps):
            batch = [
                {
                    "image": torch.tensor(pixels).flip(-1).permute(2, 0, 1),
                    "instances": Instances(
                        (SIDE, SIDE), gt_boxes=Boxes(boxes), gt_classes=torch.arange(2)
                    ),
                }
                for pixels, boxes in (scene(generator) for _ in range(4))
            ]
            sum(model(batch).values()).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return model.eval()


@pytest.mark.slow
def test_a_trained_detector_finds_shapes_through_extract(cli, tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL)
    model = train_on_shapes(tmp_path / "small.yaml")
    torch.save({"model": model.state_dict()}, tmp_path / "small.pth")
    generator = np.random.default_rng(1)
    scenes = [scene(generator) for _ in range(3)]
    write_video(
        tmp_path / "videos/shapes.mp4", [pixels for pixels, _ in scenes], options={"crf": "5"}
    )
    write_video(tmp_path / "videos/nothing.mp4", [np.full((SIDE, SIDE, 3), 128, np.uint8)])
    cli(
        *("extract", "--videos", "videos", "--features", "objects", "--detector", "faster-rcnn"),
        *("--detector-config", "small.yaml", "--detector-weights", "small.pth", "--workers", 1),
        *("--object-frames", 3, "--min-score", 0.6, "--precision", "fp32"),
    )
    store = vqa.open_store()
    assert not store.objects("nothing").valid.any()
    stored = store.objects("shapes")
    for frame, (_, truth) in enumerate(scenes):
        real = stored.valid[frame]
        corners = box_convert(torch.tensor(stored.boxes[frame, real]), "xywh", "xyxy") * SIDE
        labels = torch.tensor(stored.labels[frame, real])
        assert all(
            box_iou(truth[[label]], corners[labels == label]).max() > 0.5 for label in range(2)
        )
        # A row is its box's own only if the classifier gives it that box's label and score.
        logits, _ = model.roi_heads.box_predictor(
            torch.tensor(stored.features[frame, real]).float()
        )
        scores = logits.softmax(1)[range(len(labels)), labels]
        assert scores.tolist() == pytest.approx(stored.scores[frame, real].tolist(), abs=2e-3)


def test_a_pickle_that_runs_code_is_refused(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "small.yaml").write_text(SMALL)
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"model": Runs()}))
    with pytest.raises(vqa.VqaError, match="plain arrays"):
        load_detector(tmp_path / "small.yaml", tmp_path / "w.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_reading_a_config_prints_nothing():
    script = "from vqa.extract.networks import zoo; zoo.read_config(zoo.DEFAULT_CONFIG)"
    job = start("-c", script, command=[sys.executable])
    assert (job.communicate(timeout=120)[0], job.returncode) == ("", 0)
