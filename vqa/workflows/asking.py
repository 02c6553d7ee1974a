"""A finished run that answers about new videos, with the recipe that it was trained on."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.common.errors import VqaError
from vqa.common.hardware import choose_device
from vqa.datasets.records import MAX_TEXT_CHARACTERS, Dialogue, Question, Span
from vqa.datasets.spans import span_of
from vqa.evaluate.loading import Trained
from vqa.extract import parsing
from vqa.extract.run_extraction import REMEDY
from vqa.media import frames
from vqa.runtime.distributed_context import autocast
from vqa.runtime.feed import to_device
from vqa.stores.features.store import require_same_recipe
from vqa.tasks.base import Answer, Asked
from vqa.workflows.watching import VideoWatcher

PathLike = str | os.PathLike[str]


def _tidy(text: str) -> str:
    """As the annotation readers do, so that the answer is the one a batch would get."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VqaError(f"Text is limited to {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return " ".join(text.encode(errors="replace").decode().split())


def _span(start: float | None, end: float | None) -> Span | None:
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise VqaError(f"A span cannot go from {start} to {end} s. Give a start before its end.")
    return span_of(start, end)


class Run:
    """Made by `load_run`. Networks stay loaded, and the latest video's features are kept."""

    def __init__(
        self,
        trained: Trained,
        weights: str | None,
        detector_config: str | None,
        parser: str | None,
        device: str | None,
    ) -> None:
        manifest, owner = trained.manifest, str(trained.folder.path)
        self.model: str = manifest.model
        self._converses = trained.spec.records == "dialogues"
        self._device, self._parser = torch.device(choose_device(device)), None
        if pinned := manifest.recipes.get("parses"):
            recipe, self._parser = parsing.parser_recipe(parser, pinned)
            require_same_recipe("parses", pinned, recipe, owner, REMEDY)
        self._watcher = None
        if manifest.features:
            self._watcher = VideoWatcher(manifest, owner, weights, detector_config, self._device)
        self._task, self._network = trained.load(
            self._parse if self._parser else None, self._device
        )

    def _parse(self, text: str) -> np.ndarray:
        assert self._parser is not None
        return parsing.parse(self._parser, [text])[text]

    def _watch(self, video: Path, span: Span | None) -> tuple[frames.Frames | None, Any]:
        if not video.exists():
            raise VqaError(f"{video} does not exist. Give a video, or a folder of numbered frames.")
        if self._watcher is None or self._task.view is None:
            return None, None
        return self._watcher.watch(video, span, self._task.view)

    def _record(
        self,
        question: str,
        options: Sequence[str],
        history: Sequence[tuple[str, str]],
        caption: str | None,
    ) -> Any:
        if not (question := _tidy(question)):
            raise VqaError("The question is empty. Type one.")
        if self._converses:
            if options:
                raise VqaError("This run writes its own answer. Leave the options out.")
            turns = (*((_tidy(q), _tidy(a)) for q, a in history), (question, None))
            return Dialogue("", "", caption and _tidy(caption), turns)
        if history or caption:
            raise VqaError(
                "This run answers one question at a time. Leave history and caption out."
            )
        offered = tuple(map(_tidy, options))
        self._task.check_options(offered)
        if len(offered) == 1 or len(set(offered)) < len(offered) or "" in offered:
            raise VqaError("Give two or more different options with --option.")
        return Question("", "", question, options=offered)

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
        """`options` are for multiple choice; `history` and `caption`, for dialogue.

        `explain` names a picture to write, of what the model attended to. `start` and `end`, in
        seconds, are the part of the video that the question is about.
        """
        record, task = self._record(question, options, history, caption), self._task
        shown, seen = self._watch(Path(video), _span(start, end))
        videos = None if seen is None else lambda _: seen
        batch = to_device(task.batch([record], videos, predicting=True), self._device)
        with autocast(self._device, task.settings.eval.eval_precision):
            answer = task.answer(self._network, batch, record)
        if explain is not None:
            task.explain(self._network, Asked(record, batch, answer, shown, seen), Path(explain))
        return answer


def load_run(
    path: PathLike,
    *,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
    model: PathLike | None = None,
    device: str | None = None,
) -> Run:
    """A run needs no store. If it used local files that have since moved, say where they are:
    `weights` for its backbone or detector, `detector_config`, and `parser`. `model` is the file
    of a model of your own.
    """
    files = (os.fspath(one) if one else None for one in (weights, detector_config))
    return Run(Trained.open(path, model), next(files), next(files), parser, device)
