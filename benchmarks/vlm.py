"""Vision-language models, against plain `transformers` and `peft` loops over single questions.

`python -m benchmarks vlm` uses a made-up video. For real ones, name a store that has frames:
`python -m benchmarks.vlm STORE --videos 3`.
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from transformers.video_utils import VideoMetadata

import vqa
from benchmarks import data
from benchmarks.timing import TABLE_HEADING, Row, run_vqa, time_call
from tests import helpers, tiny_vlms
from vqa.common.process import keep_freed_memory
from vqa.datasets.records import Question
from vqa.runtime.precision import autocast
from vqa.stores.features import tables
from vqa.stores.features.store import Store
from vqa.tasks.base import TaskContext
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.table import TASKS
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.vlm.loading import download

VIEW = FeatureView({"frames": "frames"}, recipes={}, shape=(2,))
QUESTIONS_PER_VIDEO = 25  # as in MSRVTT-QA


class Comparison:
    """One preset's task, and a second copy of its model that a plain script runs."""

    def __init__(self, store: Store, preset: str, device: torch.device) -> None:
        spec = TASKS["vlm"]
        self.settings = spec.settings(preset)
        self.device = device
        context = TaskContext(self.settings, VIEW, device=device)
        self.task: Any = spec.choose_task_class(self.settings).create(context, None, None)
        self.model = self.task.build_model()
        self.videos = VideoReader(VIEW, store.read)
        folder = download(self.settings.model.name)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.plain_model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=self.model.dtype
        ).to(device)

    def plain_inputs(self, question: Question, *, with_answer: bool) -> Any:
        """Run the processor on one question and its video's frames."""
        frames = self.videos.frames(question.clip)
        prompt = self.settings.model.prompt.format(question=question.question)
        chat = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": prompt}]}]
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        if with_answer:
            text += f" {question.answer}<end_of_utterance>"
        metadata = VideoMetadata(
            total_num_frames=2, fps=1, duration=frames.interval[1], frames_indices=frames.seconds
        )
        return self.processor(
            text=[text], videos=[frames.pixels], video_metadata=[metadata], return_tensors="pt"
        ).to(self.device, self.model.dtype)

    @torch.no_grad()
    def predict(self, questions: list[Question], replies: list[str]) -> None:
        batch = self.task.batch(questions, self.videos, predicting=True)
        with autocast(self.device, self.settings.eval.eval_precision):
            replies += [prediction.reply for prediction in self.task.predict(self.model, batch)]

    def predict_plainly(self, questions: list[Question], replies: list[str]) -> None:
        for question in questions:
            inputs = self.plain_inputs(question, with_answer=False)
            limit = self.settings.eval.max_length
            tokens = self.plain_model.generate(**inputs, do_sample=False, max_new_tokens=limit)
            reply = tokens[0, inputs["input_ids"].shape[1] :]
            replies.append(self.processor.decode(reply, skip_special_tokens=True).strip())

    def train(self, questions: list[Question], optimizer: torch.optim.Optimizer) -> None:
        with autocast(self.device, self.settings.train.precision):
            loss = self.task.loss(self.model, self.task.batch(questions, self.videos))["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def train_plainly(self, questions: list[Question], optimizer: torch.optim.Optimizer) -> None:
        """Take one step on the same questions, with a sequence for each."""
        for question in questions:
            inputs = self.plain_inputs(question, with_answer=True)
            answer_length = len(self.task.chat.reply_tokens(question.answer))
            labels = inputs["input_ids"].clone()
            labels[:, :-answer_length] = -100
            with autocast(self.device, self.settings.train.precision):
                loss = self.plain_model(**inputs, labels=labels, use_cache=False).loss
            (loss / len(questions)).backward()
        optimizer.step()
        optimizer.zero_grad()


def _adamw(model: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], fused=True)


def _prediction_rows(store: Store, videos: list[list[Question]], device: Any) -> Iterator[Row]:
    """Time both sides on each video in turn, and count the replies on which they agree."""
    comparison = Comparison(store, "zero-shot", device)
    ours: list[str] = []
    theirs: list[str] = []
    our_seconds = plain_seconds = 0.0
    for questions in videos:
        our_seconds += time_call(partial(comparison.predict, questions, ours))
        plain_seconds += time_call(partial(comparison.predict_plainly, questions, theirs))
    count = len(ours)
    yield Row(f"VLM prediction, {count} questions", our_seconds, plain_seconds, "s")
    agreeing = sum(mine == plain for mine, plain in zip(ours, theirs, strict=True))
    yield Row("  replies that equal the plain loop's", 100 * agreeing / count, None, "%")


def _training_rows(store: Store, videos: list[list[Question]], device: Any) -> Iterator[Row]:
    """Time a step on each video in turn, with the same adapters on both sides."""
    comparison = Comparison(store, "small", device)
    lora = comparison.model.peft_config["default"]
    comparison.plain_model = peft.get_peft_model(comparison.plain_model, lora)
    our_optimizer, plain_optimizer = _adamw(comparison.model), _adamw(comparison.plain_model)
    our_seconds = plain_seconds = 0.0
    for questions in videos:
        our_seconds += time_call(partial(comparison.train, questions, our_optimizer))
        plain_seconds += time_call(partial(comparison.train_plainly, questions, plain_optimizer))
    count = sum(map(len, videos))
    yield Row(f"VLM training, {count} questions", our_seconds, plain_seconds, "s")


def compare(store: Store, video_count: int, device: torch.device) -> Iterator[Row]:
    """Compare on the first training videos. vqa starts each row with nothing in its cache."""
    (dataset,) = tables.datasets(store)
    by_clip = defaultdict(list)
    for question in tables.read_table(store, dataset, "train"):
        by_clip[question.clip].append(question)
    videos = list(by_clip.values())[:video_count]
    for rows in (_prediction_rows, _training_rows):
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, VQA_CACHE=cache):
            yield from rows(store, videos, device)


def vlm(device: torch.device) -> Iterator[Row]:
    """Compare on one made-up video."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        video = data.write_charades_like_video(folder / "video.mp4", frames=60)
        videos = data.link_copies(video, folder / "videos", 1)
        sheet = data.write_agqa_like_questions(folder / "q.json", range(1), QUESTIONS_PER_VIDEO)
        options = {"features": "frames", "frame_count": 2, "parser": "none"}
        vqa.extract_features(videos, f"train={sheet}", folder / "store", **options)
        yield from compare(Store(folder / "store"), 1, device)


def _tuning_gigabytes(folder: Path, model: Path, video_count: int) -> float:
    """Return the peak memory of tuning and scoring a tiny model on this many videos."""
    videos = helpers.toy_videos(train=video_count, test=video_count // 5)
    store = tiny_vlms.write_toy_frames(folder / f"{video_count}.zarr", videos).path
    sheets = helpers.write_toy_annotations(folder / str(video_count), videos)
    vqa.extract_features(annotations=sheets / "open.csv", store=store, parser="none")
    settings = helpers.flags({"name": json.dumps(str(model)), "max_length": 2})
    run = folder / f"run{video_count}"
    return run_vqa("train", "vlm", "--store", store, "--run", run, *settings).gigabytes


def vlm_memory(device: torch.device) -> Iterator[Row]:
    """Compare the peak memory of `vqa train vlm` with that on a tenth of the videos."""
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, VQA_CACHE=scratch):
        folder = Path(scratch)
        model = tiny_vlms.smolvlm(folder / "model")
        many, few = (_tuning_gigabytes(folder, model, count) for count in (500, 50))
        yield Row("Peak memory of tuning, 500 videos against 50", many, few, "GB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vlm", description=__doc__)
    parser.add_argument("store", type=Path, help="A store with frames and open questions.")
    parser.add_argument("--videos", type=int, default=3, help="How many videos to take.")
    arguments = parser.parse_args()
    keep_freed_memory()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(TABLE_HEADING)
    for row in compare(Store(arguments.store), arguments.videos, device):
        print(row, flush=True)


if __name__ == "__main__":
    main()
