"""A vision-language model as it comes, answering questions and dialogues without training."""

import math
from collections import defaultdict
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from vqa.common.console import warn, working
from vqa.common.hardware import best_precision
from vqa.common.process import is_first_process
from vqa.datasets.records import Dialogue, Question, Record
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.metrics.relaxed import read_reply
from vqa.model.vlm.config import VlmConfig
from vqa.model.vlm.replies import GeneratedReply, ReplyScores, score_replies
from vqa.pretrained import hub
from vqa.pretrained.models import without_cudnn_attention
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, ScoresReplies, Task, TaskContext
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.vlm import prompts, trial
from vqa.tasks.vlm.chat import Chat
from vqa.tasks.vlm.loading import PinnedVlm
from vqa.tasks.vlm.prefix_cache import PrefixCache
from vqa.tasks.vlm.prompts import Conversation
from vqa.tasks.vlm.runners import PlainRunner, Runner, SharedRunner
from vqa.tasks.vocabulary import Vocabulary

AUTO_MAX_LENGTH = 64  # the tokens in a reply, if eval.max_length is auto


class VlmVocabulary(Vocabulary):
    vlm: PinnedVlm


class VideoBatch(NamedTuple):
    """The conversations of a batch that are about one clip."""

    rows: list[int]  # each conversation's record, as an index into the batch
    replies: list[list[int]]  # each one's true reply, as tokens; empty if it has no label
    prepared: Any  # what the task's runner made of them and of the frames


class VlmBatch(NamedTuple):
    records: list[Record]
    videos: list[VideoBatch]


class VlmTask(Task[Record, Any, VlmBatch], ScoresReplies[Any, VlmBatch]):
    vocabulary_type = VlmVocabulary
    max_videos_per_batch = 1  # A batch is what a job that is killed has to do again.

    # `build_model` sets these two, as they depend on the loaded model.
    chat: Chat
    runner: Runner

    def __init__(self, context: TaskContext, vocabulary: VlmVocabulary) -> None:
        super().__init__(context, vocabulary)
        self.config: VlmConfig = self.settings.model
        self.pinned = vocabulary.vlm
        if context.text_model:
            moved = hub.absolute_if_local(context.text_model)
            self.pinned = self.pinned.model_copy(update={"source": moved})
        self.reply_tokens = self.pinned.processor_sha256
        self._is_newly_pinned = False  # If so, its files need not be hashed again.

    @classmethod
    def create(cls, context: TaskContext, train: Table | None, parent: RunFolder | None) -> Self:
        """Make the task of a new run, and pin the files that its model has at present."""
        task = cls(context, VlmVocabulary(vlm=PinnedVlm.pin(context.settings.model.name)))
        task._is_newly_pinned = True
        return task

    def protocol(self) -> dict[str, str | bool]:
        """Name the model with its revision and hashes, for the report."""
        pinned = self.pinned
        hashes = f"weights {pinned.sha256[:8]}, processor {pinned.processor_sha256[:8]}"
        return {"vlm": f"{pinned.name} ({hashes})"}

    def build_model(self) -> Any:
        """Load the model onto the device, try it out, and choose the way to run it."""
        model, self.chat = self.pinned.load(self._weights_dtype(), verify=not self._is_newly_pinned)
        model.to(self.context.device)
        with working(f"Trying {self.pinned.name}", quiet=not is_first_process()):
            self.runner = self._choose_runner(model)
        return model

    def _precisions(self) -> list[str]:
        """The precision settings that this task computes with."""
        return [self.settings.eval.eval_precision]

    def _weights_dtype(self) -> torch.dtype:
        """Return bfloat16, which halves the memory, if all computing is in it; or else float32."""
        fastest = best_precision(self.context.device.type)
        precisions = {fastest if name == "auto" else name for name in self._precisions()}
        return torch.bfloat16 if precisions == {"bf16"} else torch.float32

    def _choose_runner(self, model: Any) -> Runner:
        """Refuse a model that cannot answer. Share prefixes if that leaves its output the same."""
        frames = None
        if self.view and self.view.frames_set:
            frames = trial.trial_frames(count=min(2, self.view.shape[0]))
        plain = PlainRunner(self.chat)
        expected = trial.plain_logits(self.pinned.name, model, plain, frames)
        if not self.config.share_prefix:
            return plain
        identity = [self.pinned.sha256, self.pinned.processor_sha256, str(model.dtype)]
        identity.append(self.context.device.type)  # A GPU rounds differently, even in float32.
        identity += [metadata.version(library) for library in ("transformers", "torchvision")]
        cache = PrefixCache(identity, self.settings.job.prefix_cache_gb)
        shared = SharedRunner(self.chat, cache)
        reason = trial.why_not_shared(model, shared, frames, expected)
        if reason is None:
            return shared
        if is_first_process():
            warn(
                f"Note: {self.pinned.name} cannot share a video among its questions ({reason}). "
                "It takes the plain, slower path, with one question at a time."
            )
        return plain

    def tensors_to_save(self, model: Any) -> dict[str, Tensor]:
        return {}  # All of its weights are the pinned model's.

    def batch(
        self, records: Sequence[Record], videos: VideoReader | None, *, predicting: bool = False
    ) -> VlmBatch:
        """Group the records by their clip, and prepare each clip's frames and conversations."""
        rows_by_clip = defaultdict(list)
        for row, record in enumerate(records):
            rows_by_clip[record.clip if videos else ""].append(row)
        video_batches = []
        for clip, record_rows in rows_by_clip.items():
            frames, speech = self._read_clip(clip, videos)
            rows, conversations = [], []
            for row in record_rows:
                of_record = self._conversations(records[row], speech, predicting=predicting)
                conversations += of_record
                rows += [row] * len(of_record)
            replies = [self.chat.reply_tokens(conversation.reply) for conversation in conversations]
            prepared = self.runner.prepare(conversations, frames)
            video_batches.append(VideoBatch(rows, replies, prepared))
        return VlmBatch(list(records), video_batches)

    def _read_clip(
        self, clip: str, videos: VideoReader | None
    ) -> tuple[StoredFrames | None, str | None]:
        """Return a clip's frames and what is said in it. Each is None if the run reads none."""
        frames = speech = None
        if videos and videos.view.frames_set:
            frames = videos.frames(clip)
        if videos and videos.view.speech_set:
            clip_start = frames.interval[0] if frames else 0.0
            speech = prompts.describe_speech(videos.speech(clip).lines, clip_start)
        return frames, speech

    def _conversations(
        self, record: Record, speech: str | None, *, predicting: bool
    ) -> list[Conversation]:
        """Return only the last turn when predicting, and otherwise each that has a true reply."""
        captions = self.settings.data.captions
        turns = prompts.conversations_of(record, self.config, speech=speech, captions=captions)
        if predicting:
            return turns[-1:]
        return [turn for turn in turns if turn.reply is not None]

    def predict(self, model: Any, batch: VlmBatch) -> list[Prediction]:
        """Write each record's reply. Evaluation then finds a question's answer in it."""
        max_length = self.settings.eval.max_length
        limit = AUTO_MAX_LENGTH if max_length == "auto" else max_length
        predictions = {}
        for video in batch.videos:
            with without_cudnn_attention():
                replies = self.runner.generate(model, video.prepared, limit)
            for row, reply in zip(video.rows, replies, strict=True):
                predictions[row] = self._prediction(batch.records[row], reply)
        return [predictions[row] for row in range(len(batch.records))]

    def _prediction(self, record: Record, reply: GeneratedReply) -> Prediction:
        """Decode a reply. Its confidence is its probability, per token in a dialogue."""
        text = self.chat.reply_text(reply.tokens)
        is_dialogue = isinstance(record, Dialogue)
        divisor = len(reply.tokens) if is_dialogue else 1
        return Prediction(
            answer=" ".join(text.split()),
            confidence=math.exp(reply.log_probability / divisor),
            reached_limit=reply.tokens[-1] not in self.chat.stop_tokens,
            reply=text,
        )

    def answer(self, model: Any, batch: VlmBatch, record: Record) -> Answer:
        """Answer for `vqa ask`: with the option that the reply names, or else the whole reply."""
        (prediction,) = self.predict(model, batch)
        text = prediction.reply or ""
        if isinstance(record, Question) and record.options:
            option = read_reply(text, record.question, record.options)
            if isinstance(option, int):
                text = record.options[option]
        return Answer(text, probabilities={}, confidence=prediction.confidence)

    def score_video(self, model: Any, video: VideoBatch) -> ReplyScores:
        """Score the true replies of one clip's conversations. One without a label scores 0."""
        return score_replies(self.runner.reply_logits(model, video.prepared), video.replies)

    def reply_losses(self, model: Any, batch: VlmBatch) -> list[ReplyLoss | None]:
        """The loss of each dialogue's true reply. A question has none."""
        losses: list[ReplyLoss | None] = [None] * len(batch.records)
        for video in batch.videos:
            if isinstance(batch.records[0], Dialogue) and any(video.replies):
                nats = self.score_video(model, video).nats.tolist()
                for row, reply, reply_nats in zip(video.rows, video.replies, nats, strict=True):
                    losses[row] = ReplyLoss(reply_nats, len(reply)) if reply else None
        return losses
