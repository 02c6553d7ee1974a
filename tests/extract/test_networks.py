import os
import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import timm
import torch
from matplotlib import cbook
from PIL import Image
from safetensors.torch import save_file
from torchvision import ops

from vqa import VqaError
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.extractors.objects import DETR, ObjectExtractor
from vqa.extract.networks import zoo
from vqa.extract.networks.detections import fill_slots
from vqa.extract.networks.detr import Detr
from vqa.extract.networks.folding import fold_resnet
from vqa.extract.networks.regions import roi_align
from vqa.extract.networks.timm_backbone import TimmBackbone
from vqa.extract.recipes import RecipeOptions
from vqa.model.backbones.resnet import ResNet50

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def photo():
    """A portrait that matplotlib ships."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.array(Image.open(file).resize((224, 256)))[None]


def normalised(image):
    return (
        (torch.tensor(np.array(image)) / 255 - torch.tensor([0.485, 0.456, 0.406]))
        .div(torch.tensor([0.229, 0.224, 0.225]))
        .permute(2, 0, 1)[None]
    )


def grids(photo, precision="fp32", **options):
    spec = GridExtractor().resolve(RecipeOptions(**options), None)
    (arrays,) = TimmBackbone(spec.recipe, spec.weights, CPU, precision)([photo])
    return torch.tensor(arrays["features"]).float()


def object_spec(**options):
    return ObjectExtractor().resolve(RecipeOptions(**options), None)


@pytest.mark.slow
def test_resnet_is_trainable_and_its_folded_copy_computes_the_same():
    resnet = ResNet50()
    images = torch.randn(2, 3, 64, 64)
    resnet(images).square().mean().backward()
    assert all(parameter.grad is not None for parameter in resnet.parameters())
    with torch.no_grad():
        expected = resnet.eval()(images)
        actual = fold_resnet(resnet)(images.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.max().item(), rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_grids_equal_timm_and_bf16_is_close(photo):
    image = normalised(Image.fromarray(photo[0]).resize((224, 224), Image.Resampling.BILINEAR))
    expected = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().forward_features(image)
    exact = grids(photo)
    assert exact.shape == (1, 7, 7, 2048)
    assert (
        torch.cosine_similarity(exact.flatten(), expected.permute(0, 2, 3, 1).flatten(), 0) > 0.9995
    )
    assert torch.cosine_similarity(exact.flatten(), grids(photo, "bf16").flatten(), 0) > 0.998


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [
        ("vit_tiny_patch16_224", 64, (4, 4, 192)),
        ("resnet10t", 96, (3, 3, 512)),
        ("swin_tiny_patch4_window7_224", 224, (7, 7, 768)),
    ],
)
def test_any_timm_model_gives_a_spatial_map(photo, tmp_path, name, size, shape):
    save_file(timm.create_model(name).state_dict(), tmp_path / "w.safetensors")
    maps = grids(photo, backbone=name, backbone_weights=tmp_path / "w.safetensors", grid_size=size)
    assert maps.shape[1:] == shape


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"text", "plain weights"),
        ("other", "does not fit"),
    ],
)
def test_bad_weights_are_refused(photo, tmp_path, content, reason):
    path = tmp_path / "w.safetensors"
    if content == "other":
        save_file({"conv1.weight": torch.ones(3)}, path)
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(VqaError, match=reason):
        grids(photo, backbone_weights=path)


@pytest.mark.slow
@torch.no_grad()
def test_detr_equals_transformers_and_finds_the_person(photo):
    transformers = pytest.importorskip("transformers")
    spec = object_spec(detector="detr", min_score=0.9)
    detections = Detr(spec.recipe, spec.weights, CPU, "fp32")(photo)
    model, maps = transformers.DetrForObjectDetection.from_pretrained(DETR).eval(), []
    model.model.input_projection.register_forward_pre_hook(lambda _, inputs: maps.extend(inputs))
    expected = model(normalised(photo[0]))
    scores, labels = expected.logits[0].softmax(-1)[:, :-1].max(-1)
    best = scores.topk(len(detections[0].scores)).indices
    assert detections[0].labels.tolist() == labels[best].tolist()
    assert 1 in detections[0].labels
    torch.testing.assert_close(detections[0].scores, scores[best], atol=1e-3, rtol=0)
    corners = ops.box_convert(expected.pred_boxes[0, best], "cxcywh", "xyxy").clamp(0, 1)
    regions = ops.roi_align(maps[0], [corners * torch.tensor([7, 8, 7, 8])], 3, 1, 2, True)
    torch.testing.assert_close(detections[0].features, regions.mean((2, 3)), atol=0.02, rtol=0.01)

    slots = fill_slots(detections, 6)
    assert slots["valid"][0].tolist() == [slot < len(best) for slot in range(6)]
    boxes = torch.tensor(slots["boxes"][0, : len(best)])
    torch.testing.assert_close(
        boxes[:, :2] + boxes[:, 2:] / 2, expected.pred_boxes[0, best, :2], atol=0.02, rtol=0
    )


def test_auto_says_why_it_takes_detr_and_a_named_detector_never_falls_back(capsys):
    assert object_spec().recipe.detector == "detr"
    assert "detr, because" in capsys.readouterr().err
    with pytest.raises(VqaError, match=r"detectron2 is not installed|could not be downloaded"):
        object_spec(detector="faster-rcnn")


def test_fetch_downloads_once_for_offline_use(cli, tmp_path, monkeypatch):
    pytest.importorskip("detectron2")
    served = tmp_path / "zoo" / zoo.DEFAULT_WEIGHTS
    served.parent.mkdir(parents=True)
    served.write_bytes(pickle.dumps({"model": {}}))
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "zoo")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("VQA_DETECTRON2_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1," + os.environ.get("no_proxy", ""))
    assert "need no network" in cli("fetch", "--detector", "auto").out
    server.shutdown()
    server.server_close()
    assert object_spec().weights.read_bytes() == served.read_bytes()


@pytest.mark.parametrize(("step", "samples"), [(1, 0), (2, 0), (1, 2)])
def test_roi_align_equals_torchvisions(step, samples):
    cells, limits = torch.randn(23, 40, 3), torch.tensor([40.0, 23])
    corners = (torch.rand(30, 2, 2) * limits).sort(1).values.flatten(1)
    corners[0] = torch.cat([0 * limits, limits])
    expected = ops.roi_align(cells.permute(2, 0, 1)[None], [corners], 6, 1.0, samples, aligned=True)
    actual = roi_align(cells, corners, 6, step, samples)
    torch.testing.assert_close(actual, expected[..., ::step, ::step], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_torch_without_onednns_private_operators_gives_the_same_grids(photo, monkeypatch):
    exact = grids(photo, grid_size=64)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    torch.testing.assert_close(grids(photo, grid_size=64), exact, atol=0.02, rtol=0.01)
