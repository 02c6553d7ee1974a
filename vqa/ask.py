"""A finished run that answers about new videos, with the recipe that it was trained on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.datasets.records import MAX_TEXT_CHARACTERS, Dialogue, Question
from vqa.errors import VideoError, VqaError
from vqa.extract import discover, frames, parsing
from vqa.extract.networks import Networks
from vqa.extract.recipes import RESOLVERS, RecipeOptions
from vqa.runs import RunFolder
from vqa.stores.store import require_same_recipe
from vqa.train import attention, checkpoint, settings
from vqa.train.dsr_task import DsrTask
from vqa.train.feed import to_device
from vqa.train.models import restore_task
from vqa.train.splits import FEATURE
from vqa.train.team import autocast, concrete, device_type

PathLike = str | os.PathLike[str]
_REMEDY = "Give the files that it was trained with."


@dataclass(frozen=True)
class Answer:
    text: str
    probabilities: dict[str, float]  # DSR: every answer or option, best first. SCGA: empty.


def _tidy(text: str) -> str:
    """As the annotation readers do, so that the answer is the one a batch would get."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VqaError(f"Text is limited to {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return " ".join(text.encode(errors="replace").decode().split())


class Run:
    """Made by `load_run`. Networks stay loaded, and the latest video's features are kept."""

    def __init__(self, folder: RunFolder, weights: RecipeOptions, parser: str | None) -> None:
        folder.results()  # Refuses a run that is not finished.
        manifest = folder.manifest()
        self.model: str = manifest["model"]
        self._settings = settings.validate(self.model, manifest["settings"])
        self._device, self._feature = torch.device(device_type()), FEATURE[self.model]
        self._recipes, self._networks, self._parser = manifest["recipes"], None, None
        self._seen: tuple[Any, frames.Frames, Any] | None = None
        if pinned := self._recipes.get("parses"):
            recipe, self._parser = parsing.parser_recipe(parser, pinned)
            require_same_recipe("parses", pinned, recipe, str(folder.path), _REMEDY)
        if pinned := self._recipes.get(self._feature):
            spec = RESOLVERS[self._feature](weights, pinned)
            require_same_recipe(self._feature, pinned, spec.recipe, str(folder.path), _REMEDY)
            precision = manifest["feature_precision"]
            if precision == "fp16" and self._device.type == "cpu":
                precision = "fp32"
            self._networks = Networks({self._feature: spec}, precision, self._device)
        self._task = restore_task(folder, self._settings, self._parse if self._parser else None)
        self._network: Any = self._task.build_model()
        checkpoint.load_weights(folder.weights_file, self._network)
        self._network.to(self._device).eval()

    def _parse(self, text: str) -> np.ndarray:
        assert self._parser is not None
        return parsing.parse(self._parser, [text])[text]

    def _watch(self, video: Path) -> tuple[frames.Frames | None, Any]:
        if not video.exists():
            raise VqaError(f"{video} does not exist. Give a video, or a folder of numbered frames.")
        if self._networks is None:
            return None, None
        key = video.resolve(), discover.stamp(video)
        if self._seen is None or self._seen[0] != key:
            try:
                shown, _ = self._networks.decode(video, [self._feature])
                self._seen = key, shown[self._feature], self._networks(shown)[self._feature]
            except VideoError as error:
                raise VideoError(f"{video}: {error}") from None
        return self._seen[1:]

    def _record(
        self,
        question: str,
        options: Sequence[str],
        history: Sequence[tuple[str, str]],
        caption: str | None,
    ) -> Any:
        if not (question := _tidy(question)):
            raise VqaError("The question is empty. Type one.")
        if not isinstance(self._task, DsrTask):
            if options:
                raise VqaError("SCGA writes its own answer. Leave the options out.")
            turns = (*((_tidy(q), _tidy(a)) for q, a in history), (question, None))
            return Dialogue("", "", caption and _tidy(caption), turns)
        if history or caption:
            raise VqaError("DSR answers one question at a time. Leave history and caption out.")
        offered = tuple(map(_tidy, options))
        if self._task.answers is not None:
            if offered:
                raise VqaError("This run was trained on open questions. Leave the options out.")
        elif len(offered) < 2 or len(set(offered)) < len(offered) or "" in offered:
            raise VqaError(
                "This run chooses among options. Give two or more different ones with --option."
            )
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
    ) -> Answer:
        """`options` are for a multiple-choice DSR; `history` and `caption`, for SCGA.

        `explain` names a picture to write, of what the model attended to.
        """
        record, task, network = (
            self._record(question, options, history, caption),
            self._task,
            self._network,
        )
        shown, stored = self._watch(Path(video))
        videos = None if stored is None else lambda _: stored
        batch: Any = to_device(task.batch([record], videos, predicting=True), self._device)
        with autocast(self._device, concrete(self._settings.eval.eval_precision)):
            if isinstance(task, DsrTask):
                chances = task.logits(network(batch.inputs), batch)[0].softmax(0).tolist()
                ranked = sorted(
                    zip(task.answers or record.options, chances, strict=True), key=lambda p: -p[1]
                )
                answer = Answer(ranked[0][0], dict(ranked))
            else:
                answer = Answer(task.predict(network, batch)[0], {})
        if explain is None:
            return answer

        from vqa.report.explain_dsr import draw_dsr
        from vqa.report.explain_scga import draw_scga

        if isinstance(task, DsrTask):
            row = record.options.index(answer.text) if record.options else 0
            parse = self._parse(record.question) if self._parser else None
            sampled = attention.sampled_points(network, batch, row)
            draw_dsr(Path(explain), record.question, answer.probabilities, parse, shown, sampled)
        else:
            recipe = self._recipes.get("objects", {})
            draw_scga(
                Path(explain),
                attention.resolution(task, network, batch, record),
                shown,
                stored,
                recipe,
            )
        return answer


def load_run(
    path: PathLike,
    *,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
) -> Run:
    """A run needs no store. If it used local files that have since moved, say where they are:
    `weights` for its backbone or detector, `detector_config`, and `parser`.
    """
    folder = RunFolder(os.fspath(path))
    given = os.fspath(weights) if weights else None
    options = RecipeOptions(
        backbone_weights=given,
        detector_weights=given,
        detector_config=os.fspath(detector_config) if detector_config else None,
        detector=folder.manifest()["recipes"].get("objects", {}).get("detector", "auto"),
    )
    return Run(folder, options, parser)
