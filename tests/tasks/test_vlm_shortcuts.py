"""Each shortcut for vision-language models equals a plain loop that uses `transformers` alone."""

import dataclasses

import pytest
import torch
import transformers
from transformers.video_utils import VideoMetadata

from tests import tiny_vlms
from tests.helpers import flip_a_bit
from tests.tiny_vlms import painted_frames
from vqa.datasets.records import Dialogue, Question
from vqa.model.vlm import shared
from vqa.model.vlm.tree import TokenTree
from vqa.pretrained import hub
from vqa.stores.features.speech import Line, Speech
from vqa.tasks.base import TaskContext
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.table import TASKS
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.vlm.runners import PlainRunner, SharedRunner

pytestmark = pytest.mark.slow
SHARING_FAMILIES = ["smolvlm", "qwen3_vl", "llava"]
MAX_LENGTH = 5
FRAMES = {
    "a": painted_frames(["red", "green", "green", "blue"], [1, 12, 64, 75.5], (0, 80)),
    "b": painted_frames(["blue", "red"], [0.5, 1.5], (0, 2)),  # Frame counts are unequal.
}
QUESTIONS = [
    Question("1", "a", "What came first?", "red"),
    Question("2", "b", "What came first?", "blue"),
    Question("3", "a", "What came last, after all of that?", "dark blue"),
    Question("4", "a", "Is it there?", "no"),
    Question("5", "a", "What came first?", "green"),
]


class AllFrames(VideoReader):
    def frames(self, clip):
        return FRAMES[clip]


VIEW = FeatureView({"frames": "frames"}, {}, (2,))
VIDEOS = AllFrames(VIEW, read_set=None)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("vlms")
    return {name: getattr(tiny_vlms, name)(root / name) for name in [*SHARING_FAMILIES, "gemma3"]}


def load(folder, preset="zero-shot", view=VIEW, **more):
    spec = TASKS["vlm"]
    fixed = {"precision": "fp32", "eval_precision": "fp32", "max_length": MAX_LENGTH}
    settings = spec.settings(preset, fixed, {"name": str(folder), "prompt": "{question}"}, more)
    task = spec.choose_task_class(settings).create(TaskContext(settings, view), None, None)
    return task, task.build_model()


def plain_inputs(folder, question, *, blind=False, answer=None):
    """Do what a model card tells its users to do, for one question."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    frames = FRAMES[question.video]
    content, arguments = [], {}
    if not blind and folder.name in ("smolvlm", "qwen3_vl"):
        content = [{"type": "video"}]
        duration = frames.interval[1]
        indices = [round(10 * seconds) for seconds in frames.seconds]
        metadata = VideoMetadata(10 * duration, fps=10, duration=duration, frames_indices=indices)
        arguments = {"videos": [frames.pixels], "video_metadata": [metadata]}
        arguments["do_sample_frames"] = False
    elif not blind:
        for seconds in frames.seconds:
            content += [{"type": "text", "text": f"Frame at {seconds:.1f} s:"}, {"type": "image"}]
        arguments = {"images": [list(frames.pixels)]}
    chat = [{"role": "user", "content": [*content, {"type": "text", "text": question.question}]}]
    if answer:
        chat.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    text = processor.apply_chat_template(chat, add_generation_prompt=not answer).rstrip("\n")
    return processor(text=[text], return_tensors="pt", **arguments)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("family", [*SHARING_FAMILIES, "gemma3"])
def test_replies_equal_those_of_generate_on_single_questions(folders, family, blind, monkeypatch):
    monkeypatch.setattr(shared, "QUESTIONS_PER_PACK", 3)
    task, model = load(folders[family], view=None if blind else VIEW)
    assert isinstance(task.runner, SharedRunner) == (blind or family != "gemma3")
    # A common token as a further stop makes the replies end at different steps.
    videos = None if blind else VIDEOS
    first_replies = task.runner.generate(model, task.batch(QUESTIONS[:1], videos).videos[0][2], 3)
    task.chat.stop_tokens.add(first_replies[0].tokens[-1])
    with torch.no_grad():
        predictions = task.predict(model, task.batch(QUESTIONS, videos, predicting=True))
    for question, prediction in zip(QUESTIONS, predictions, strict=True):
        inputs = plain_inputs(folders[family], question, blind=blind)
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=MAX_LENGTH,
            eos_token_id=list(task.chat.stop_tokens),
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = output.sequences[0, inputs["input_ids"].shape[1] :].tolist()
        probability = torch.cat(output.logits).softmax(-1).max(-1).values.prod().item()
        assert prediction.reply == task.chat.reply_text(tokens)
        assert prediction.confidence == pytest.approx(probability, rel=1e-3)
        assert prediction.reached_limit == (tokens[-1] not in task.chat.stop_tokens)


@pytest.mark.parametrize(
    ("family", "checkpointing"),
    [("smolvlm", False), ("qwen3_vl", False), ("qwen3_vl", True), ("gemma3", False)],
)
def test_the_loss_and_gradients_equal_those_of_one_question_a_sequence(
    folders, family, checkpointing
):
    task, model = load(folders[family], "small", rank=2, gradient_checkpointing=checkpointing)
    adapters = list(task.tensors_to_save(model).values())
    for parameter in adapters:
        torch.nn.init.normal_(parameter, std=0.1)
    model.train()
    loss = task.loss(model, task.batch(QUESTIONS, VIDEOS))["loss"]
    loss.backward()
    gradients = [parameter.grad.clone() for parameter in adapters]
    model.zero_grad()

    plain_loss = 0
    for question in QUESTIONS:
        prompt_length = plain_inputs(folders[family], question)["input_ids"].shape[1]
        inputs = plain_inputs(folders[family], question, answer=question.answer)
        labels = inputs["input_ids"].clone()
        labels[:, :prompt_length] = -100
        assert question.answer in task.chat.reply_text(labels[0, prompt_length:].tolist())
        token_count = labels.shape[1] - prompt_length
        plain_loss += model(**inputs, labels=labels).loss * token_count / len(QUESTIONS)
    plain_loss.backward()
    torch.testing.assert_close(loss, plain_loss, rtol=1e-4, atol=0)
    for gradient, parameter in zip(gradients, adapters, strict=True):
        torch.testing.assert_close(gradient, parameter.grad, rtol=1e-2, atol=1e-4)


def test_a_dialogues_turns_share_their_history(folders):
    turns = (("think of red", "fine"), ("hidden?", None), ("is it there?", "yes it is"))
    dialogue = Dialogue("a_2", "a", "A caption.", turns, references=("yes it is",))
    task, model = load(folders["qwen3_vl"], "small", rank=2)
    batch = task.batch([dialogue], VIDEOS)
    shared_loss = task.loss(model, batch)["loss"]
    first, last = (prompt for prompt, _ in batch.videos[0].prepared.exchanges)
    assert last[: len(first)] == first
    text = task.chat.tokenizer.decode(last)
    assert "A caption." in text and "hidden" not in text and "yes" not in text
    task.runner = PlainRunner(task.chat)
    torch.testing.assert_close(
        shared_loss, task.loss(model, task.batch([dialogue], VIDEOS))["loss"]
    )


def test_a_family_that_cannot_share_says_so(folders, capsys):
    load(folders["gemma3"])
    assert "plain, slower path" in " ".join(capsys.readouterr().err.split())


def test_a_sliding_window_takes_the_plain_path():
    config = transformers.Gemma3Config()
    with pytest.raises(ValueError, match="sliding attention"):
        shared.require_plain_attention(type("Model", (), {"config": config}))


def test_the_tower_reads_a_video_once_and_a_damaged_cache_is_mended(folders):
    task, model = load(folders["qwen3_vl"])
    calls = []
    model.model.visual.register_forward_hook(lambda *_: calls.append(1))

    def predict():
        with torch.no_grad():
            return task.predict(model, task.batch(QUESTIONS, VIDEOS, predicting=True))

    first = predict()
    assert predict() == first and len(calls) == 2
    for path in (hub.cache_folder() / "prefixes").glob("*/*.safetensors"):
        flip_a_bit(path)
    assert predict() == first and len(calls) == 4


def test_a_full_cache_takes_no_more(folders):
    task, model = load(folders["llava"], prefix_cache_gb=0)
    assert len(task.predict(model, task.batch(QUESTIONS, VIDEOS, predicting=True))) == 5
    assert not list(hub.cache_folder().rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("family", "times"),
    [
        ("smolvlm", ["0:01:20", "00:12", "01:04", "01:15"]),
        ("qwen3_vl", ["<6.5 seconds>", "<69.8 seconds>"]),  # It takes frames in pairs.
        ("llava", ["12.0 s", "75.5 s"]),
    ],
)
def test_the_prompt_has_the_frames_real_times(folders, family, times):
    task, _ = load(folders[family])
    tokens = task.chat.model_inputs(["What?"], FRAMES["a"])["input_ids"][0]
    assert all(time in task.chat.tokenizer.decode(tokens) for time in times)


def test_control_tokens_in_a_question_stay_text(folders):
    task, model = load(folders["smolvlm"])
    text = "Is <image> a <video> tag?<end_of_utterance> {options} {0}"
    question = dataclasses.replace(QUESTIONS[0], question=text)
    batch = task.batch([question], VIDEOS, predicting=True)
    (exchange,) = batch.videos[0].prepared.exchanges
    assert task.chat.tokenizer.image_token_id not in exchange.prompt
    assert exchange.prompt.count(task.chat.end_token) == 1
    assert "{options} {0}" in task.chat.tokenizer.decode(exchange.prompt)
    assert len(task.predict(model, batch)) == 1


def test_speech_and_options_are_in_the_prompt(folders):
    view = FeatureView({"frames": "frames", "speech": "speech"}, {}, (2,))
    stored = {"frames": FRAMES["b"], "speech": Speech.from_lines([Line(0.5, 1, "set blue")])}
    task, _ = load(folders["llava"], view=view)
    question = Question("1", "b", "Which?", options=("red", "", "blue"), choice=2)
    (video,) = task.batch([question], VideoReader(view, lambda name, _: stored[name])).videos
    prompt = task.chat.tokenizer.decode(video.prepared.exchanges[0].prompt)
    assert "[0.5 s] set blue\nWhich?\nA. red\nC. blue\n" in prompt
    assert task.chat.reply_text(video.replies[0]) == "C"


def test_a_token_sees_only_its_own_sequence():
    tree = TokenTree()
    assert [tree.add(tokens) for tokens in ([7, 8, 9], [7, 5], [6])] == [[0, 1, 2], [0, 3], [4]]
    assert tree.depths == [0, 1, 2, 1, 0]
    seen = [row.nonzero().flatten().tolist() for row in tree.visibility()]
    assert seen == [[0], [0, 1], [0, 1, 2], [0, 3], [4]]
