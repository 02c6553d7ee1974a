"""`vqa ask --vlm`: a vision-language model talks about one video, with no run and no store."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vqa.common.errors import VideoError, VqaError
from vqa.datasets.records import Dialogue, Question, Record, Span
from vqa.extract.extractors.frames import FrameExtractor
from vqa.extract.networks.loaded import Networks
from vqa.extract.recipes import RecipeOptions
from vqa.runtime.precision import autocast
from vqa.tasks.base import CPU, Answer
from vqa.tasks.video_reader import VideoReader
from vqa.workflows.typed_input import checked_options, checked_span, clean_question, clean_text
from vqa.workflows.zero_shot import load_untuned


class VlmConversation:
    """Keeps the model loaded, and remembers the earlier questions and answers."""

    def __init__(
        self,
        vlm: str,
        video: Path,
        *,
        frame_count: int | None,
        start: float | None,
        end: float | None,
        device: str | None,
    ) -> None:
        """Load the model, and then read the video's frames, between `start` and `end` seconds."""
        span = checked_span(start, end)
        spec = FrameExtractor().resolve(RecipeOptions(frame_count=frame_count), pinned=None)
        self._task, self._model = load_untuned(vlm, spec.recipe.frames, device)
        self._videos = self._read_frames(Networks({"frames": spec}, "fp32", CPU), video, span)
        self._turns: list[tuple[str, str]] = []

    def _read_frames(self, networks: Networks, video: Path, span: Span | None) -> VideoReader:
        """Return a reader that gives the video's frames, just as a store would hold them."""
        try:
            frames = networks(networks.decode(video, span))["frames"]
        except VideoError as error:
            raise VideoError(f"{video}: {error}") from None
        assert self._task.view is not None
        return VideoReader(self._task.view, lambda name, clip: frames)

    @torch.no_grad()
    def ask(self, question: str, options: Sequence[str], caption: str | None) -> Answer:
        """Answer the next question. One with options stands alone, outside the conversation."""
        question = clean_question(question)
        record: Record
        if options and caption:
            raise VqaError("A caption goes with a conversation. Leave it or the options out.")
        if options:
            record = Question(id="", video="", question=question, options=checked_options(options))
        else:
            turns = (*self._turns, (question, None))
            record = Dialogue(id="", video="", caption=clean_text(caption or ""), turns=turns)
        task = self._task
        batch = task.batch([record], self._videos, predicting=True)
        with autocast(task.context.device, task.settings.eval.eval_precision):
            answer = task.answer(self._model, batch, record)
        if not options:
            self._turns.append((question, answer.text))
        return answer
