"""Each mechanism solves a planted task, which the same model fails with that mechanism off."""

from pathlib import Path

import pytest

import vqa
from tests import helpers, planted, tiny_models
from vqa.stores.runs.folders import RunFolder

pytestmark = pytest.mark.usefixtures("no_java")
WORDS = (*planted.THINGS, *planted.PLACES, "before", "after", "is", "on", "the", "at", "was", "or")
COMMON = {"width": 32, "hidden": 32, "feature_dropout": 0, "precision": "fp32", "controls": False}


def dsr_accuracy(preset, **settings):
    """Train a tiny DSR on the planted task in the working folder, and return its accuracy."""
    tokenizer = helpers.write_tokenizer(Path("bert"), WORDS)
    sizes = {"bert": str(tokenizer), "batch_size": 32, "learning_rate": 6e-3, "dependency": False}
    if preset == "best":
        sizes |= {"question_encoder": "", "epochs": 10, "queries": 2}
    else:
        sizes |= {"fusion_layers": 1, "text_layers": 0, "sampler_hidden": 32, "epochs": 12}
    run = Path("runs", "-".join([preset, *settings]))
    vqa.train_model("dsr", run=run, preset=preset, settings=COMMON | sizes | settings)
    return RunFolder(run).results().splits[0].metrics["accuracy"]


def scga_exact_match(preset, **settings):
    """Train a tiny SCGA on the planted task in the working folder, and return its exact match."""
    sizes = {"batch_size": 32, "learning_rate": 1e-2, "max_length": 3, "beam": 1, "group": 2}
    if preset == "best":
        language_model = tiny_models.t5(Path("t5").absolute(), (*planted.THINGS, "next", "to"))
        sizes |= {"language_model": str(language_model), "language_rate": 1, "epochs": 6}
    else:
        sizes |= {"decoder_layers": 1, "epochs": 8}
    run = Path("runs", "-".join([preset, *settings]))
    vqa.train_model("scga", run=run, preset=preset, settings=COMMON | sizes | settings)
    return RunFolder(run).results().splits[0].metrics["exact_match"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["small", "best"])
def test_dsrs_sampler_reads_the_place_that_the_question_names(preset):
    planted.write_questions(planted.what_is_where)
    # The comparison's few numbers also carry something of a cell, so it is off in both runs.
    assert dsr_accuracy(preset, comparison=False) > 0.95
    # A guess among a frame's three things gets 1/3.
    assert dsr_accuracy(preset, comparison=False, tokens="global") < 0.45


@pytest.mark.slow
def test_dsr_best_tells_order_by_comparing_when_it_found_the_phrases():
    planted.write_questions(planted.which_came_before)
    assert dsr_accuracy("best", tokens="global") > 0.95
    assert dsr_accuracy("best", tokens="global", comparison=False) < 0.6


@pytest.mark.slow
def test_scga_small_knows_the_order_of_frames():
    planted.write_dialogues(planted.what_came_when)
    assert scga_exact_match("small", epochs=24) > 0.9
    assert scga_exact_match("small", epochs=24, position_embeddings=False) < 0.65


@pytest.mark.slow
def test_scgas_resolver_finds_the_turn_that_it_refers_to():
    planted.write_dialogues(planted.what_was_it)
    assert scga_exact_match("small") > 0.95
    assert scga_exact_match("small", textual_resolver=False) < 0.65


@pytest.mark.slow
def test_scgas_graph_leads_from_an_object_to_its_neighbour():
    planted.write_dialogues(planted.what_is_next_to_it)
    assert scga_exact_match("best") > 0.95
    assert scga_exact_match("best", video_reasoner=False) < 0.5
