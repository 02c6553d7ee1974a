"""SCGA reads its texts whole or refuses them, and its replies are as long as they need to be."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import vqa
from tests import helpers, tiny_models
from vqa.datasets.records import Dialogue
from vqa.evaluate.loading import TrainedRun
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.scga import language, task
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

pytestmark = pytest.mark.usefixtures("no_java")
PREAMBLE = "think of it " * 50
STEPS = [f"step{number}" for number in range(40)]
TWO_QUESTIONS = [("is it red ?", "yes"), ("is it blue ?", "no")]
TINY = {"width": 16, "hidden": 16, "precision": "fp32", "epochs": 1, "batch_size": 8}


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return str(tiny_models.t5(tmp_path_factory.mktemp("models") / "t5", STEPS))


@pytest.fixture
def options(t5):
    """Return a function that gives the tiny settings of a preset, with more on top."""
    return lambda preset, **more: TINY | ({"language_model": t5} if preset == "best" else {}) | more


def store_dialogues(turns, store="store"):
    """Store a data set in which each of these turns is a dialogue, several times in each split."""
    for split, copies in (("train", 4), ("val", 1), ("test", 1)):
        dialogs = [
            {"image_id": f"{split}{index}", "dialog": [{"question": question, "answer": answer}]}
            for index, (question, answer) in enumerate(turns * copies)
        ]
        Path(f"{store}-files").mkdir(exist_ok=True)
        helpers.write_json(Path(f"{store}-files/{split}.json"), {"dialogs": dialogs})
    vqa.extract_features(annotations=f"{store}-files", store=store)


def build(preset, settings, store="store", blind=True):
    request = TrainingRequest(
        model="scga", store=Path(store), blind=blind, preset=preset, overrides=settings
    )
    job = TrainingJob(request)
    built = job.build()
    return built.task, built.model.eval(), built.videos, list(job.train)


def train(preset, settings):
    return vqa.train_model("scga", "store", run="run", preset=preset, blind=True, settings=settings)


def replies(folder):
    return [dialog["dialog"][-1]["answer"] for dialog in helpers.predictions(folder)["dialogs"]]


def assert_same_replies(predictions, others, tolerance):
    """Require equal predictions, but for rounding in their confidences."""
    for prediction, other in zip(predictions, others, strict=True):
        assert prediction.confidence == pytest.approx(other.confidence, rel=tolerance)
        assert prediction._replace(confidence=None) == other._replace(confidence=None)


def dialogue(question="is it ?", answer="yes", caption=None, earlier=(), subtitles=()):
    return Dialogue("id", "video", caption, (*earlier, (question, answer)), context=subtitles)


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("preset", ["paper", "small", "best"])
def test_the_end_of_every_long_text_reaches_the_model(options, preset):
    store_dialogues([(f"think of {question}", answer) for question, answer in TWO_QUESTIONS])
    scga, model, _, _ = build(preset, options(preset, textual_resolver=False))
    scga.vocabulary.captions = True
    if preset == "best":
        scga.prompts.uses_captions = True

    def loss(record):
        return scga.reply_losses(model, scga.batch([record], None, predicting=True))

    for make in (
        lambda text: dialogue(question=text),
        lambda text: dialogue(answer=text),
        lambda text: dialogue(caption=text),
        lambda text: dialogue(subtitles=(text,)),
        lambda text: dialogue(earlier=[(text, "no")]),
    ):
        assert loss(make(PREAMBLE + "red")) != loss(make(PREAMBLE + "blue"))


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["small", "best"])
def test_a_text_past_the_limit_is_refused_with_a_count(options, preset):
    store_dialogues([*TWO_QUESTIONS, (PREAMBLE, "yes")], store="long")
    with pytest.raises(vqa.VqaError, match=r"6 of 18 dialogues .* --set max_tokens=15\d"):
        build(preset, options(preset, max_tokens=64), store="long")
    store_dialogues(TWO_QUESTIONS)
    run = train(preset, options(preset, max_tokens=64))
    with pytest.raises(vqa.VqaError, match=r"1 of 3 dialogues .* the 64 tokens"):
        vqa.predict(run, "long")
    Path("video.mp4").touch()
    with pytest.raises(vqa.VqaError, match="the 64 tokens"):
        vqa.load_run(run).ask("video.mp4", PREAMBLE)


def test_a_language_model_with_few_positions_is_not_given_more(options, t5):
    folder = shutil.copytree(t5, "bart")
    config = transformers.BartConfig(vocab_size=120, d_model=16, max_position_embeddings=64)
    config.update({"encoder_layers": 1, "decoder_layers": 1})
    transformers.BartForConditionalGeneration(config).save_pretrained(folder)
    store_dialogues([(PREAMBLE, "yes")])
    with pytest.raises(vqa.VqaError, match=r"the 64 tokens .* reads longer texts"):
        build("best", options("best", language_model=folder))


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize(
    ("preset", "more"), [("small", {}), ("best", {}), ("best", {"tune_encoder_from": 1})]
)
def test_a_long_text_pads_no_other_and_changes_no_result(toy, options, monkeypatch, preset, more):
    scga, model, videos, records = build(preset, options(preset, **more), toy.store, blind=False)
    helpers.jostled(model)
    long_record = Dialogue("long", records[9].video, None, ((PREAMBLE * 4, "no"),))
    records = [*records[:2], long_record, *records[4:6]]

    def results():
        batch = scga.batch(records, videos, predicting=True)
        parts = batch.parts() if preset == "best" else batch.values()
        ids = [part.text.ids if preset == "best" else part.inputs.question for part in parts]
        losses = torch.tensor(scga.reply_losses(model, batch))
        return ids, (scga.loss(model, batch)["loss"], losses), scga.predict(model, batch)

    ids, losses, predictions = results()
    assert [(len(part), part.shape[1] > 100) for part in ids] == [(2, False), (1, True), (2, False)]
    for module in (task, language):
        monkeypatch.setattr(module, "MAX_SHARED_LENGTH", 10_000)
    (_,), padded_losses, padded_predictions = results()
    torch.testing.assert_close(losses, padded_losses, rtol=1e-4, atol=1e-4)
    assert_same_replies(predictions, padded_predictions, tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["small", "best"])
def test_replies_are_as_long_as_the_training_answers(options, preset):
    answer = " ".join(STEPS)
    store_dialogues([("what came first ?", answer)])
    learning = {"width": 32, "epochs": 60, "learning_rate": 0.02, "language_rate": 1, "dropout": 0}
    run = train(preset, options(preset, **learning))
    assert replies(run) == [answer]
    for changes, expected in (({}, False), ({"max_length": 10}, True)):
        scga, model = TrainedRun.open(run, overrides=changes).load(None, torch.device("cpu"))
        batch = scga.batch([dialogue("what came first ?")], None, predicting=True)
        assert scga.predict(model, batch)[0].reached_limit == expected


@torch.no_grad()
def test_an_old_run_goes_on_cutting_its_texts():
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "best_v1.zip")
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "v3.zip", "v3")
    for run in ("runs/avsd", "v3/runs/scga"):
        scga, _ = TrainedRun.open(run).load(None, torch.device("cpu"))
        records = [dialogue(PREAMBLE + "red"), dialogue(PREAMBLE + "blue")]
        batch = scga.batch(records, None, predicting=True)
        first, second = batch.text.ids if run == "runs/avsd" else batch[0].inputs.question
        assert first.equal(second)


@pytest.mark.slow
def test_a_script_without_spaces_is_read_and_written_by_its_characters(options):
    turns = [("他在做什么？", "他在看2本书。"), ("เขาอยู่ที่ไหน", "ที่บ้าน ครับ")]  # noqa: RUF001
    store_dialogues(turns)
    run = train("small", options("small", width=32, epochs=30, learning_rate=0.02, dropout=0))
    assert replies(run) == [answer for _, answer in turns]
    assert {"他", "书", "ที่"} <= set(RunFolder(run).vocabulary()["words"])


@pytest.mark.parametrize("turn", [("เขาอยู่ที่ไหน", "yes"), ("is it ?", "ที่บ้าน")])
def test_a_script_that_the_tokenizer_does_not_know_is_refused(options, turn):
    store_dialogues([turn])
    with pytest.raises(vqa.VqaError, match="mt0-small"):
        build("best", options("best"))


def test_a_moved_language_model_is_found_checked_and_named_without_its_folder(options, t5):
    store_dialogues(TWO_QUESTIONS)
    folder = shutil.copytree(t5, Path("t5").absolute())
    run = RunFolder(train("best", options("best", language_model=str(folder))))
    facts = run.manifest().facts
    assert "tokenizer" in facts["pretrained"] and str(folder.parent) not in json.dumps(facts)
    moved = folder.rename("moved")
    with pytest.raises(vqa.VqaError, match="--text-model"):
        vqa.load_run(run.path)
    Path("video.mp4").touch()
    loaded = vqa.load_run(run.path, text_model=moved)
    assert loaded.ask("video.mp4", "is it red ?").text == replies(run.path)[0]
    with pytest.raises(vqa.VqaError, match="mt0-small"):
        loaded.ask("video.mp4", "เขาอยู่ที่ไหน")
    tokenizer_file = moved / "tokenizer.json"
    tokenizer_file.write_text(tokenizer_file.read_text().replace('"red"', '"rod"'))
    with pytest.raises(vqa.VqaError, match="tokenizer"):
        vqa.load_run(run.path, text_model=moved)


@pytest.mark.slow
@pytest.mark.parametrize("tune_encoder_from", [0, 1])
def test_the_language_model_never_runs_in_fp16(toy, options, t5, tune_encoder_from):
    folder = shutil.copytree(t5, "large")
    network = transformers.T5ForConditionalGeneration.from_pretrained(folder)
    for name, parameter in network.named_parameters():
        if name.endswith("wo.weight"):
            parameter.data *= 1e5
    network.save_pretrained(folder)
    settings = options("best", language_model=folder, tune_encoder_from=tune_encoder_from)
    scga, model, videos, records = build("best", settings, toy.store, blind=False)

    def results():
        batch = scga.batch(records[:4], videos, predicting=True)
        losses = scga.loss(model, batch)["loss"], scga.validation_sums(model, batch)
        return losses, scga.predict(model, batch)

    with torch.autocast("cpu", torch.float16):
        half_losses, half_predictions = results()
    losses, predictions = results()
    torch.testing.assert_close(half_losses, losses, rtol=1e-3, atol=0)
    assert_same_replies(half_predictions, predictions, tolerance=1e-2)
