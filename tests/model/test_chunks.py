"""A batch of long texts or of many options runs in chunks, with the same results."""

import pytest
import torch

from tests.helpers import assert_same_gradients, jostled
from tests.model import test_best_models, test_dsr
from tests.reference.inputs import dsr_batch
from vqa.model.dsr import chunks


def total_loss(output):
    losses = [loss for loss in (output.diversity, output.mention_loss) if loss is not None]
    return output.logits.sin().sum() + sum(losses)


@pytest.mark.parametrize("architecture", ["fusion", "phrases"])
def test_chunks_give_the_outputs_and_gradients_of_the_whole_batch(architecture, monkeypatch):
    if architecture == "fusion":
        model = jostled(test_dsr.build(regulariser="contrastive"))
        inputs = dsr_batch([4, 1, 3], test_dsr.SHAPE, 20)
    else:
        model = test_best_models.build()
        inputs = test_best_models.batch([4, 1, 3])
    whole = model(inputs)
    chunk_sizes = []
    model.register_forward_hook(lambda _, __, output: chunk_sizes.append(len(output.logits)))
    monkeypatch.setattr(chunks, "COST_PER_QUESTION", 6)
    chunked = chunks.run_in_chunks(model, inputs, batch_size=32)
    assert chunk_sizes == [3, 3, 2]
    torch.testing.assert_close(chunked, whole)
    assert_same_gradients(model, total_loss(chunked), total_loss(whole))


@pytest.mark.slow
def test_a_step_of_many_long_options_keeps_no_activations_for_its_gradient():
    def saved_values(sequence_count):
        inputs = dsr_batch([sequence_count], test_dsr.SHAPE, 20, lengths=(120, 120))
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            chunks.run_in_chunks(test_dsr.build(), inputs, batch_size=32)
        return sum(sizes)

    assert saved_values(32 * 26) < saved_values(32)
