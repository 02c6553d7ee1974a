"""`vqa ask` and `vqa.load_run`: a finished run answers questions about new videos."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vqa.common.errors import VqaError
from vqa.common.hardware import choose_device
from vqa.datasets.records import Dialogue, Question, Span
from vqa.evaluate.loading import TrainedRun
from vqa.extract import parsing
from vqa.extract.run_extraction import SAME_FILES_REMEDY, feature_specs_of_run
from vqa.media.frames import Frames
from vqa.runtime.feed import to_device
from vqa.runtime.precision import autocast
from vqa.stores.features.store import require_same_recipe
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, Parser
from vqa.tasks.video_reader import VideoReader
from vqa.workflows.stored_videos import StoredFeatures, default_store, find_local_weights, has_video
from vqa.workflows.typed_input import checked_options, checked_span, clean_question, clean_text
from vqa.workflows.watching import VideoWatcher

PathLike = str | os.PathLike[str]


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
        store: PathLike | None = None,
    ) -> None:
        """Load a trained run's model. The networks that compute its features load on first use.

        `weights`, `detector_config` and `parser` say where the run's local files are now, if they
        have moved. `store` has the videos that are asked about by their ids.
        """
        manifest = trained.manifest
        self.model: str = manifest.model
        self.is_dialogue = manifest.records == "dialogues"
        self._trained = trained
        self._moved_files = (weights, detector_config)
        self._store_path = Path(store) if store else default_store(trained)
        self._calibration = trained.folder.calibration()
        self._device = torch.device(choose_device(device))
        parse = _load_parser(trained, parser)
        if manifest.features and (weights or detector_config):
            # This checks the moved files, and tells the run where they are.
            feature_specs_of_run(manifest, trained.folder.name, weights, detector_config)
        elif manifest.features and manifest.exported and self._store_path.is_dir():
            with suppress(VqaError):  # A store of other features is no obstacle to asking of files.
                find_local_weights(trained, self._stored.store, self._stored.stored_names, None)
        self._task, self._network = trained.load(parse, self._device)

    @cached_property
    def _watcher(self) -> VideoWatcher:
        run = self._trained
        return VideoWatcher(run.manifest, run.folder.name, *self._moved_files, self._device)

    @cached_property
    def _stored(self) -> StoredFeatures:
        return StoredFeatures(self._trained, self._store_path)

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
        """Answer one question about a video file, a folder of frames, or a stored video's id.

        `options` are for multiple choice, and `history` and `caption` are for dialogue. `explain`
        names a picture to write, of what the model attended to. `start` and `end`, in seconds,
        are the part of the video that the question is about.
        """
        task = self._task
        record = self._make_record(question, options, history, caption)
        span = checked_span(start, end)
        self.check_video(video)
        if not os.path.exists(video):  # A model of the user's own may look up more by the id.
            record = replace(record, video=os.fspath(video))
        if span is not None:  # The evidence stays inside the record's span.
            record = replace(record, start=span[0], end=span[1])
        frames, videos = self._read_video(video, span, with_frames=explain is not None)
        batch = to_device(task.batch([record], videos, predicting=True), self._device)
        with autocast(self._device, task.settings.eval.eval_precision):
            answer = self._calibrated(task.answer(self._network, batch, record), record)
        if explain is not None:
            if not isinstance(task, Explains):
                raise VqaError("This model draws no picture. Leave --explain out.")
            features = videos(record.clip) if videos and videos.view.joined_sets else None
            answered = AnsweredQuestion(record, batch, answer, frames, features)
            task.explain(self._network, answered, Path(explain))
        return answer

    def _calibrated(self, answer: Answer, record: Question | Dialogue) -> Answer:
        """Calibrate an answer's confidence, if the run has a calibration for its kind of record."""
        kind = "dialogues" if isinstance(record, Dialogue) else "questions"
        calibration = self._calibration
        if answer.confidence is None or calibration is None or calibration.records != kind:
            return answer
        return replace(answer, confidence=calibration.apply(answer.confidence))

    def check_video(self, video: PathLike) -> None:
        """Raise unless the run can read `video`: a file, a folder of frames, or a stored id."""
        manifest = self._trained.manifest
        if os.path.exists(video):
            if manifest.features:
                _ = self._watcher  # Loading it raises if the features cannot be computed.
            return
        missing = f"{video} does not exist"
        remedy = "Give a video, a folder of numbered frames, or a video's id and its --store."
        if any("imported" in recipe for recipe in manifest.recipes.values()):
            remedy = (
                "The run's features were imported and cannot be computed here, so give a video's "
                "id and its --store."
            )
        if not self._store_path.is_dir():
            raise VqaError(f"{missing}, nor does the store {self._store_path}. {remedy}")
        if not has_video(self._store_path, os.fspath(video)):
            raise VqaError(f"{missing}, and is no video's id in {self._store_path}. {remedy}")

    def _read_video(
        self, video: PathLike, span: Span | None, *, with_frames: bool
    ) -> tuple[Frames | None, VideoReader | None]:
        """Compute the features of a video's file, or read those of its id. A blind run has none."""
        view = self._task.view
        if view is None:
            return None, None
        if os.path.exists(video):
            return self._watcher.watch(Path(video), span, view)
        if with_frames:
            video_file = self._stored.video_file(os.fspath(video))
            return self._watcher.watch(video_file, span, view)
        return None, self._stored.reader(os.fspath(video), span, view)

    def _make_record(
        self,
        question: str,
        options: Sequence[str],
        history: Sequence[tuple[str, str]],
        caption: str | None,
    ) -> Question | Dialogue:
        """Make the unanswered question or dialogue to ask, refusing arguments that do not apply."""
        question = clean_question(question)
        is_dialogue = self.is_dialogue
        takes_both_kinds = len(self._trained.spec.record_kinds) > 1
        if takes_both_kinds and (options or history or caption):
            is_dialogue = not options
        if is_dialogue:
            if options:
                raise VqaError("This run writes its own answer. Leave the options out.")
            earlier_turns = [(clean_text(asked), clean_text(reply)) for asked, reply in history]
            caption = clean_text(caption) if caption else caption
            # A turn is (question, answer), and the last is to be answered. No ids are needed.
            return Dialogue(
                id="", video="", caption=caption, turns=(*earlier_turns, (question, None))
            )
        if history or caption:
            raise VqaError(
                "This run answers one question at a time. Leave history and caption out."
            )
        self._task.check_options(tuple(map(clean_text, options)))
        return Question(id="", video="", question=question, options=checked_options(options))


def load_run(
    path: PathLike,
    *,
    store: PathLike | None = None,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
    text_model: PathLike | None = None,
    model: PathLike | None = None,
    device: str | None = None,
) -> Run:
    """Load a finished run, from its folder or by its name on the hub, to ask it about videos.

    A video's file needs no store. A video's id is looked up in `store`, or else in the run's own.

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
        store=store,
    )
