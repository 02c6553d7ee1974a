"""The backbone's chunks and checkpoints change nothing but the memory that it needs."""

import pytest
import torch
from torch import nn

from vqa.model.backbones import trainable
from vqa.model.backbones.pixels import IMAGENET_MEAN, IMAGENET_STD, Normalise
from vqa.model.backbones.resnet import ResNet50
from vqa.model.features import signed_power

SIZE = 8


def build(frozen_stages=0):
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 5, 3), nn.Dropout(0.5)
    stages = [list(layers[0].parameters()), list(layers[2].parameters())]
    normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)
    return trainable.TrainableBackbone(
        nn.Sequential(*layers), stages, frozen_stages, normalise, max_cells=None
    )


@pytest.mark.parametrize(("max_kept_frames", "recomputed"), [(None, 0), (7, 0), (6, 7), (0, 7)])
def test_chunks_and_checkpoints_equal_one_plain_pass(monkeypatch, max_kept_frames, recomputed):
    monkeypatch.setitem(trainable.CHUNK_PIXELS, "cpu", 2 * SIZE**2)
    backbone = build().double().train()
    backbone.max_kept_frames = max_kept_frames
    frames = torch.randint(256, (7, 3, SIZE, SIZE), dtype=torch.uint8)
    plain = backbone.network(backbone.normalise(frames, torch.float64)).permute(0, 2, 3, 1)
    frame_counts = []
    backbone.network.register_forward_pre_hook(lambda _, inputs: frame_counts.append(len(*inputs)))

    grids = backbone(frames)
    torch.testing.assert_close(grids, plain)
    expected = torch.autograd.grad(plain.square().sum(), list(backbone.parameters()))
    grids.square().sum().backward()
    torch.testing.assert_close([parameter.grad for parameter in backbone.parameters()], expected)
    assert sum(frame_counts) == len(frames) + recomputed


@pytest.mark.parametrize(("frozen_stages", "floats"), [(0, 3 * 64 + 4 * 36), (1, 4 * 36), (9, 0)])
def test_the_profile_counts_what_the_backward_pass_needs(frozen_stages, floats):
    assert build(frozen_stages).profile(SIZE) == ((4, 4, 5), 4 * floats)


def test_resnet50s_stages_hold_each_parameter_once_in_order():
    with torch.device("meta"):
        resnet = ResNet50()
    stages = resnet.parameters_by_stage()
    assert len(stages) == 5
    assert [id(tensor) for stage in stages for tensor in stage] == list(
        map(id, resnet.parameters())
    )


def test_a_power_of_trained_features_has_the_same_value_and_a_finite_gradient():
    features = torch.tensor([-16.0, 0.0, 1e-12, 1.0], requires_grad=True)
    powered = signed_power(features, 0.25)
    assert powered.equal(signed_power(features.detach(), 0.25))
    powered.sum().backward()
    near_zero = 0.25 * 0.01**-0.75
    assert features.grad.tolist() == pytest.approx([1 / 32, near_zero, near_zero, 1 / 4])
