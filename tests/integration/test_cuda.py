import copy

import numpy as np
import pytest
import torch

from tests.model import test_dsr, test_scga
from tests.reference.inputs import dsr_batch, scga_batch
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.networks.loaded import Networks
from vqa.extract.recipes import RecipeOptions
from vqa.media.frames import Frames
from vqa.model.scga.beam import beam_search
from vqa.runtime.feed import to_device
from vqa.stores.runs.folders import RunFolder

pytestmark = pytest.mark.cuda
CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_grids_match_the_cpu(precision):
    specs = {"grids": GridExtractor().resolve(RecipeOptions(), None)}
    blocks = np.random.default_rng(0).integers(0, 255, (4, 12, 16, 3), np.uint8)
    inputs = {"grids": Frames(blocks.repeat(20, 1).repeat(20, 2), np.arange(4.0), (0, 4))}

    def features(precision, device):
        grids = Networks(specs, precision, device)(inputs)["grids"]
        return torch.tensor(grids.features).float().flatten()

    assert torch.cosine_similarity(features(precision, GPU), features("fp32", CPU), 0) > 0.99


def test_dsr_matches_the_cpu_and_a_step_never_waits_for_the_host():
    model, inputs = test_dsr.build(), dsr_batch([3, 1], test_dsr.SHAPE, 20)
    moved, batch = copy.deepcopy(model).cuda(), to_device(inputs, GPU)
    torch.cuda.set_sync_debug_mode("error")
    try:
        output = moved(batch)
        (output.logits.sum() + output.diversity).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(output.logits.cpu(), model(inputs).logits)


def test_beam_search_matches_the_cpu():
    model, inputs = test_scga.build().eval(), scga_batch(4, 3, test_scga.SHAPE, test_scga.WORDS)
    expected = beam_search(model, inputs, 3, 6, 1.0)
    assert (
        beam_search(model.cuda(), to_device(inputs, GPU), 3, 6, 1.0)
        .words.cpu()
        .equal(expected.words)
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns(toy, precision):
    results = RunFolder(toy.train("dsr", "run", epochs=30, precision=precision)).results()
    assert results.training.device == "cuda"
    assert results.splits[0].metrics["accuracy"] > 0.9
