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
from vqa.extract.networks import zoo
from vqa.extract.networks.detections import fill_slots
from vqa.extract.networks.detr import Detr
from vqa.extract.networks.grids import GridNetwork
from vqa.extract.networks.regions import roi_align
from vqa.extract.recipes import DETR, RecipeOptions, grid_recipe, object_recipe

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
    spec = grid_recipe(RecipeOptions(**options), {})
    return torch.tensor(
        GridNetwork.load(spec.recipe, spec.weights, CPU, precision)([photo])[0]["features"]
    ).float()


@torch.no_grad()
def test_grids_equal_timm_and_bf16_is_close(photo):
    image = normalised(Image.fromarray(photo[0]).resize((224, 224), Image.Resampling.BILINEAR))
    theirs = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().forward_features(image)
    exact = grids(photo)
    assert exact.shape == (1, 7, 7, 2048)
    assert (
        torch.cosine_similarity(exact.flatten(), theirs.permute(0, 2, 3, 1).flatten(), 0) > 0.9995
    )
    assert torch.cosine_similarity(exact.flatten(), grids(photo, "bf16").flatten(), 0) > 0.998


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
    assert (
        grids(
            photo, backbone=name, backbone_weights=tmp_path / "w.safetensors", grid_size=size
        ).shape[1:]
        == shape
    )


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


@torch.no_grad()
def test_detr_equals_transformers_and_finds_the_person(photo):
    transformers = pytest.importorskip("transformers")
    spec = object_recipe(RecipeOptions(detector="detr", min_score=0.9), {})
    found = Detr(spec.recipe, spec.weights, CPU, "fp32")(photo)
    model, maps = transformers.DetrForObjectDetection.from_pretrained(DETR).eval(), []
    model.model.input_projection.register_forward_pre_hook(lambda _, given: maps.extend(given))
    theirs = model(normalised(photo[0]))
    scores, labels = theirs.logits[0].softmax(-1)[:, :-1].max(-1)
    best = scores.topk(len(found[0].scores)).indices
    assert found[0].labels.tolist() == labels[best].tolist()
    assert 1 in found[0].labels
    torch.testing.assert_close(found[0].scores, scores[best], atol=1e-3, rtol=0)
    corners = ops.box_convert(theirs.pred_boxes[0, best], "cxcywh", "xyxy").clamp(0, 1)
    regions = ops.roi_align(maps[0], [corners * torch.tensor([7, 8, 7, 8])], 3, 1, 2, True)
    torch.testing.assert_close(found[0].features, regions.mean((2, 3)), atol=0.02, rtol=0.01)

    slots = fill_slots(found, 6)
    assert slots["valid"][0].tolist() == [slot < len(best) for slot in range(6)]
    boxes = torch.tensor(slots["boxes"][0, : len(best)])
    torch.testing.assert_close(
        boxes[:, :2] + boxes[:, 2:] / 2, theirs.pred_boxes[0, best, :2], atol=0.02, rtol=0
    )


def test_auto_says_why_it_takes_detr_and_a_named_detector_never_falls_back(capsys):
    assert object_recipe(RecipeOptions(), {}).recipe["detector"] == "detr"
    assert "detr, because" in capsys.readouterr().err
    with pytest.raises(VqaError, match=r"detectron2 is not installed|could not be downloaded"):
        object_recipe(RecipeOptions(detector="faster-rcnn"), {})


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
    assert object_recipe(RecipeOptions(), {}).weights.read_bytes() == served.read_bytes()


@pytest.mark.parametrize(("step", "samples"), [(1, 0), (2, 0), (1, 2)])
def test_roi_align_equals_torchvisions(step, samples):
    cells, limits = torch.randn(23, 40, 3), torch.tensor([40.0, 23])
    corners = (torch.rand(30, 2, 2) * limits).sort(1).values.flatten(1)
    corners[0] = torch.cat([0 * limits, limits])
    theirs = ops.roi_align(cells.permute(2, 0, 1)[None], [corners], 6, 1.0, samples, aligned=True)
    ours = roi_align(cells, corners, 6, step, samples)
    torch.testing.assert_close(ours, theirs[..., ::step, ::step], atol=1e-4, rtol=0)


def test_a_torch_without_onednns_private_operators_gives_the_same_grids(photo, monkeypatch):
    exact = grids(photo, grid_size=64)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    torch.testing.assert_close(grids(photo, grid_size=64), exact, atol=0.02, rtol=0.01)
