"""Writing the predictions of a split to its run's folder, and scoring them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vqa.common.console import say, warn, working
from vqa.common.files import json_digest, write_json
from vqa.datasets.benchmarks import avsd, find_benchmark
from vqa.datasets.records import Record, canonical_answer
from vqa.evaluate.priors import Priors
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.metrics.scoring import score_split
from vqa.metrics.table import metrics_in
from vqa.stores.features.tables import Table
from vqa.stores.runs.examples import (
    Example,
    ExampleLoss,
    add_gold_evidence,
    content_digest,
    make_example,
    read_examples,
    write_examples,
)
from vqa.stores.runs.folders import ScoredFolder
from vqa.stores.runs.manifests import ScoredSource, Scores


@dataclass(frozen=True, kw_only=True)
class PredictedSplit:
    """A model's predictions for one split, with all that is needed to store and score them."""

    folder: ScoredFolder
    split: str
    table: Table
    predictions: list[Prediction]  # one for each record of the table
    controls: dict[str, list[Prediction]]  # the same under each control, by its name
    priors: Priors | None  # None if the run's training records cannot be found
    records_with_video: int
    silent_videos: Mapping[str, int] = field(default_factory=dict)  # such as videos_without_sound
    videos_digest: str | None  # of the video files behind the features
    features_digest: str
    reply_tokens: str | None  # a digest of how the model cuts replies into tokens
    is_calibrated: bool = False  # whether the predictions' confidences are
    # By clip, where its features end in seconds. The floors of the evidence metrics need it.
    clip_ends: Mapping[str, float] = field(default_factory=dict)

    def write_and_score(self) -> Scores:
        """Write the split's predictions file and examples file, and return its scores."""
        with working(f"Writing and scoring {self.split}"):
            self._write_submission()
            write_examples(self.folder, self.split, self._make_examples())
            figures = self._compute_figures()
            if any(prediction.confidence is not None for prediction in self.predictions):
                figures["confidence"] = "calibrated" if self.is_calibrated else "raw"
            stop_words = figures.get("scorer", {}).get("stop_words")
            return Scores(
                split=self.split,
                **figures,
                coverage=self._count_coverage(),
                source=self._describe_source(stop_words),
            )

    @property
    def _benchmark_name(self) -> str | None:
        return self.table.attributes["benchmark"]

    def _write_submission(self) -> None:
        """Write the predictions in the layout that the benchmark's own scorer reads."""
        benchmark = find_benchmark(self._benchmark_name, self.table.attributes["kind"])
        answers = (prediction.answer for prediction in self.predictions)
        submission = benchmark.submission(zip(self.table, answers, strict=True))
        write_json(self.folder.predictions_file(self.split), submission)

    def _make_examples(self) -> Iterator[Example]:
        for row, record in enumerate(self.table):
            yield self._make_example(row, record)

    def _make_example(self, row: int, record: Record) -> Example:
        """Make the stored example of one record: its labels, its prediction and its controls.

        The controls are the most common training answers, and the model's answers with a wrong
        video.
        """
        control_answers = self.priors.answers_for(record) if self.priors else {}
        for control, predictions in self.controls.items():
            control_answers[control] = predictions[row].answer
        prediction = self.predictions[row]
        example = make_example(record, prediction.answer, control_answers)
        if prediction.reply is not None:
            example["reply"] = prediction.reply
        if prediction.is_sentence:
            example["said"] = prediction.reply
        if prediction.confidence is not None:
            example["confidence"] = prediction.confidence
        if prediction.evidence is not None:
            example["evidence"] = prediction.evidence
        if gold := self.table.gold_evidence(row):
            length = gold.video_seconds or self.clip_ends.get(record.clip)
            add_gold_evidence(example, gold._replace(video_seconds=length))
        if prediction.reply_loss is not None and example["references"]:
            example["reply_loss"] = self._with_control_losses(row, prediction.reply_loss)
        return example

    def _with_control_losses(self, row: int, loss: ReplyLoss) -> ExampleLoss:
        """Join a dialogue's reply loss with its loss under each control that has one."""
        control_nats = {}
        for control, predictions in self.controls.items():
            control_loss = predictions[row].reply_loss
            if control_loss is not None:
                control_nats[control] = control_loss.nats
        return {"nats": loss.nats, "tokens": loss.tokens, "controls": control_nats}

    def _compute_figures(self) -> dict[str, Any]:
        """Score the examples file with every metric. An unlabelled split gets no metrics."""
        attributes = self.table.attributes
        if not attributes["labelled"]:
            return {"examples": len(self.table), "metrics": {}, "controls": {}}
        examples = ScoringInput(
            lambda: read_examples(self.folder, self.split),
            stop_words=attributes.get("stop_words", avsd.STOP_WORDS["dstc8"]),
            reply_tokens=self.reply_tokens,
            benchmark=self._benchmark_name,
        )
        return score_split(attributes["kind"], examples)

    def _count_coverage(self) -> dict[str, int]:
        """Count the records that were predicted, and those that need a mention in the report."""
        table = self.table
        is_labelled = table.attributes["labelled"]
        coverage = {
            "predicted": self.records_with_video,
            "missing_video": len(table) - self.records_with_video,
            **self.silent_videos,
        }
        if is_labelled and (unlabelled_count := int((~table.labelled()).sum())):
            coverage["unlabelled"] = unlabelled_count
        if skipped_count := table.attributes.get("skipped_rows"):
            coverage["skipped_rows"] = skipped_count
        if cut_off_count := sum(prediction.reached_limit for prediction in self.predictions):
            coverage["reached_max_length"] = cut_off_count
        if "start" in table.columns:
            has_span = table.columns["start"].map(lambda start: start is not None, bool)
            coverage["spans"] = int(has_span.sum())
        has_questions = table.attributes["kind"] == "questions"
        # Open questions whose answers never occurred in training.
        if is_labelled and has_questions and self.priors and not self.priors.choices:
            coverage["unseen_answers"] = _count_unseen_answers(table, set(self.priors.answers))
        return coverage

    def _describe_source(self, stop_words: Sequence[str] | None) -> ScoredSource:
        """Record which file, examples, videos and features the scores came from."""
        attributes = self.table.attributes
        return ScoredSource(
            file=attributes["source"]["name"],
            edition=attributes.get("edition"),
            digest=json_digest(
                [attributes["source"]["fingerprint"], self.table.columns["id"].values_in_use()]
            ),
            content=content_digest(read_examples(self.folder, self.split), stop_words),
            benchmark=self._benchmark_name,
            records=attributes["records"],
            subset=attributes.get("subset"),
            videos=self.videos_digest,
            features=self.features_digest,
        )


def _count_unseen_answers(questions: Table, training_answers: set[str]) -> int:
    """Count the labelled questions none of whose right answers occurred in training."""

    def is_unseen(answers: tuple[str | None, Sequence[str] | None]) -> bool:
        """Whether a question is labelled, and none of its right answers occurred in training."""
        answer, other_answers = answers
        if answer is None:
            return False
        return training_answers.isdisjoint(map(canonical_answer, [answer, *(other_answers or ())]))

    answers_column = questions.combined("answer", "other_answers")
    return int(answers_column.map(is_unseen, bool).sum())


def say_scores(folder: ScoredFolder) -> None:
    """Print a finished folder's notes, and a line with the main scores of each split."""
    results = folder.results()
    coverage_notes = [note for scores in results.splits for note in scores.coverage_notes]
    for note in [*results.notes, *coverage_notes]:
        warn(f"Note: {note}.")
    for scores in results.splits:
        if scores.metrics:
            summary = ", ".join(
                f"{metric.heading} {metric.format.value(scores.metrics[metric.key])}"
                for metric in metrics_in(scores.metrics)
                if not metric.minor
            )
        else:
            summary = f"unlabelled; predictions are in {folder.predictions_file(scores.split)}"
        say(f"{scores.split} ({scores.examples:,}): {summary}")
