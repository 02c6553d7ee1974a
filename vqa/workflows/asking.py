"""`vqa ask` and `vqa.load_run`: a finished run answers questions about new videos."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vqa.common.errors import VqaError
from vqa.common.hardware import choose_device
from vqa.datasets.records import MAX_TEXT_CHARACTERS, Dialogue, Question, Span
from vqa.datasets.spans import span_of
from vqa.evaluate.loading import TrainedRun
from vqa.extract import parsing
from vqa.extract.run_extraction import SAME_FILES_REMEDY
from vqa.runtime.feed import to_device
from vqa.runtime.precision import autocast
from vqa.stores.features.store import require_same_recipe
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, Parser
from vqa.workflows.watching import VideoWatcher, WatchedVideo

PathLike = str | os.PathLike[str]


def _clean_text(text: str) -> str:
    """Normalise typed text as the annotation readers do, so that both get the same answer."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VqaError(f"Text is limited to {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return " ".join(text.encode(errors="replace").decode().split())


def _checked_span(start: float | None, end: float | None) -> Span | None:
    """The span from `start` to `end`, either of which may be left open. None is the whole video."""
    latest = math.inf if end is None else end
    if not 0 <= (start or 0) < latest:
        raise VqaError(f"A span cannot go from {start} to {end} s. Give a start before its end.")
    return span_of(start, end)


def _load_parser(trained: TrainedRun, source: str | None) -> Parser | None:
    """Load the dependency parser that the run was trained with, if it reads parses.

    `source` says where that parser is now, if it was a local folder that has moved.
    """
    run_recipe = trained.manifest.recipes.get("parses")
    if not run_recipe:
        return None
    recipe, parser = parsing.find_parser(source, run_recipe)
    require_same_recipe("parses", run_recipe, recipe, str(trained.folder.path), SAME_FILES_REMEDY)

    def parse(text: str) -> np.ndarray:
        return parsing.parse(parser, [text])[text]

    return parse


class Run:
    """Made by `load_run`. Its networks stay loaded, and the latest video's features are kept."""

    def __init__(
        self,
        trained: TrainedRun,
        weights: str | None,
        detector_config: str | None,
        parser: str | None,
        device: str | None,
    ) -> None:
        """Load a trained run's model, with the networks that compute its input features.

        `weights`, `detector_config` and `parser` say where the run's local files are now, if they
        have moved.
        """
        manifest = trained.manifest
        self.model: str = manifest.model
        self.is_dialogue = manifest.records == "dialogues"
        self._calibration = trained.calibration_for(manifest.records)
        self._device = torch.device(choose_device(device))
        parse = _load_parser(trained, parser)
        self._watcher = None
        if manifest.features:
            run_name = str(trained.folder.path)
            self._watcher = VideoWatcher(manifest, run_name, weights, detector_config, self._device)
        self._task, self._network = trained.load(parse, self._device)

    @torch.no_grad()
    def ask(
        self,
        video: PathLike,
        question: str,
        *,
        options: Sequence[str] = (),
        history: Sequence[tuple[str, str]] = (),
        caption: str | None = None,
        explain: PathLike | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Answer:
        """Answer one question about a video file, or about a folder of numbered frames.

        `options` are for multiple choice, and `history` and `caption` are for dialogue. `explain`
        names a picture to write, of what the model attended to. `start` and `end`, in seconds,
        are the part of the video that the question is about.
        """
        task = self._task
        record = self._make_record(question, options, history, caption)
        span = _checked_span(start, end)
        if span is not None:  # The evidence stays inside the record's span.
            record = replace(record, start=span[0], end=span[1])
        watched = self._watch(Path(video), span)
        frames, videos = watched or (None, None)
        batch = to_device(task.batch([record], videos, predicting=True), self._device)
        with autocast(self._device, task.settings.eval.eval_precision):
            answer = task.answer(self._network, batch, record)
        if self._calibration and answer.confidence is not None:
            answer = replace(answer, confidence=self._calibration.apply(answer.confidence))
        if explain is not None:
            if not isinstance(task, Explains):
                raise VqaError("This model draws no picture. Leave --explain out.")
            features = videos(record.clip) if videos and videos.view.joined_sets else None
            answered = AnsweredQuestion(record, batch, answer, frames, features)
            task.explain(self._network, answered, Path(explain))
        return answer

    def _watch(self, video: Path, span: Span | None) -> WatchedVideo | None:
        """Decode the video and compute its features. A blind run gets None."""
        if not video.exists():
            raise VqaError(f"{video} does not exist. Give a video, or a folder of numbered frames.")
        if self._watcher is None or self._task.view is None:
            return None
        return self._watcher.watch(video, span, self._task.view)

    def _make_record(
        self,
        question: str,
        options: Sequence[str],
        history: Sequence[tuple[str, str]],
        caption: str | None,
    ) -> Question | Dialogue:
        """Make the unanswered question or dialogue to ask, refusing arguments that do not apply."""
        question = _clean_text(question)
        if not question:
            raise VqaError("The question is empty. Type one.")
        if self.is_dialogue:
            if options:
                raise VqaError("This run writes its own answer. Leave the options out.")
            earlier_turns = [(_clean_text(asked), _clean_text(reply)) for asked, reply in history]
            caption = _clean_text(caption) if caption else caption
            # A turn is (question, answer), and the last is to be answered. No ids are needed.
            return Dialogue(
                id="", video="", caption=caption, turns=(*earlier_turns, (question, None))
            )
        if history or caption:
            raise VqaError(
                "This run answers one question at a time. Leave history and caption out."
            )
        options = tuple(map(_clean_text, options))
        self._task.check_options(options)
        if len(options) == 1 or len(set(options)) < len(options) or "" in options:
            raise VqaError("Give two or more different options with --option.")
        return Question(id="", video="", question=question, options=options)


def load_run(
    path: PathLike,
    *,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
    text_model: PathLike | None = None,
    model: PathLike | None = None,
    device: str | None = None,
) -> Run:
    """Load a finished run, to ask it about new videos. It needs no store.

    If it used local files that have since moved, say where they are: `weights` for its backbone
    or detector, `detector_config`, `parser`, and `text_model` for its question encoder or language
    model. `model` is the file of a model of your own.
    """
    return Run(
        TrainedRun.open(path, model, text_model=text_model),
        weights=os.fspath(weights) if weights else None,
        detector_config=os.fspath(detector_config) if detector_config else None,
        parser=parser,
        device=device,
    )
