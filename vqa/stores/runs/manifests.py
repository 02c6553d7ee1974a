"""The contents of the JSON files of a run and of an evaluation, in the newest format.

The field names are stored JSON keys, so they cannot be renamed.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from vqa.common.console import format_count
from vqa.stores.features.attributes import RecordKind
from vqa.stores.features.kinds import Kind

RUN_FORMAT = 5
INPUTS_UNKNOWN_NOTE = "which features it read is unknown, as an early release did not record them"

Sections = dict[str, dict[str, Any]]  # section -> setting -> value


class Parent(BaseModel):
    """The run whose weights a run started from (`vqa train --init`)."""

    run: str  # its folder
    weights_sha256: str  # the hash of its weights file at that time


class Manifest(BaseModel):
    """The run.json of a trained run: all that decides its results."""

    vqa_run_version: int  # the run format
    vqa_version: str  # the release that began the run
    model: str  # such as "dsr"
    dataset: str  # the data set's name in the store
    blind: bool  # whether it trained without video
    preset: str  # such as "small"
    preset_version: int  # rises whenever a release changes the preset's values
    settings: Sections  # every setting, by section
    recipes: Sections  # of its feature sets, in order, and of its parses
    shape: tuple[int, ...] | None  # of one video's features, as the model receives them
    feature_precision: str | None  # that the features were extracted in
    store: str  # the absolute path of the store that it trained on
    data: str  # a digest of its train and val files, and of the records that lacked a video
    scored: dict[str, str]  # each split that it is scored on -> that split's file fingerprint
    training_records: int  # the number of records that it trained on
    notes: list[str]  # for people; no code depends on their wording
    test_carved: bool  # whether its test split was set aside from the training videos
    inputs_unknown: bool = False  # whether it trained without recording which features it read
    exported: bool = False  # whether `vqa export` wrote it, without examples, priors and paths
    code_changed: bool = False  # whether a custom model's code changed while it trained
    joins_by_time: bool = False  # whether its feature sets join by timestamp; old runs' do not
    records: RecordKind  # whether it answers questions or dialogues
    records_digest: str | None = None  # a digest of its train and val files alone
    features: dict[str, Kind]  # each feature set that it reads -> that set's kind
    pooled: tuple[str, int] | None = None  # the set whose pooled vectors it reads, and their width
    changed: dict[str, Any]  # the settings that differ from its preset, by dotted name
    facts: dict[str, Any] = {}  # what its task adds to the reported protocol, such as `captions`
    parent: Parent | None = None  # the run that it started from
    code: str | None = None  # the hash of a custom model's Python file
    inputs: str | None = None  # a digest of the features that it trained and validated on
    files: dict[str, str] = {}  # relative path -> SHA-256, of the files written before training

    @property
    def parser_name(self) -> str:
        """The dependency parser whose parses the run read, or "" if it read none."""
        return self.recipes.get("parses", {}).get("parser", "")

    @property
    def all_notes(self) -> list[str]:
        """The stored notes, and one each for `inputs_unknown` and `code_changed` if they hold."""
        notes = list(self.notes)
        if self.inputs_unknown:
            notes.append(INPUTS_UNKNOWN_NOTE)
        if self.code_changed:
            notes.append("its model's code changed while it trained")
        return notes


class OutsideManifest(BaseModel):
    """The run.json of another model's predictions, which `vqa score --save` kept."""

    vqa_run_version: int  # the run format
    vqa_version: str  # the release that scored them
    outside: str  # the name of the predictions file
    model: str  # the name to report them under
    dataset: str  # the data set of the references
    records: RecordKind  # whether they answer questions or dialogues
    match: str  # the rule by which a prediction was matched to an answer
    inputs: list[str]  # the hashes of the files, and the options, that decided the scores


class Training(BaseModel):
    """A summary of a run's training: training.json, and `training` in results.json."""

    steps: int  # optimizer steps taken
    epochs: int  # epochs run
    best_epoch: int  # the epoch whose weights were kept
    seconds: float | None = None  # spent training
    device: str | None = None  # that it trained on
    processes: int | None = None  # that trained in parallel
    precision: str | None = None  # that it trained in, such as "bf16"
    parameters: int | None = None  # the model's parameter count
    validation: dict[str, float] = {}  # the validation scores of the best epoch


def validation_scores(logged: Mapping[str, Any]) -> dict[str, float]:
    """Return the validation scores in a log line. The loss is left out if there are others."""
    scores = {
        key.removeprefix("val_"): value for key, value in logged.items() if key.startswith("val_")
    }
    scores_without_loss = {name: value for name, value in scores.items() if name != "loss"}
    return scores_without_loss or scores


class ScoredSource(BaseModel):
    """Which examples a split's scores were computed on."""

    file: str  # the name of the annotation file
    edition: str | None  # of the benchmark, such as AVSD's "dstc7"
    digest: str  # of the file's fingerprint and the ids of the scored records
    content: str  # a digest of the questions and right answers, whichever file they came in
    benchmark: str | None = None  # whose reader read the file
    records: int | None = None  # in the whole stored split, of which a protocol may score a part
    subset: str | None = None  # a protocol that the file itself stands for, such as "novel_comp"
    videos: str | None = None  # a digest of the video files behind the features that were read
    features: str | None = None  # as `videos`, but it also covers the features' precision


class Scores(BaseModel):
    """The scores of one split."""

    split: str  # such as "test"
    examples: int  # the number of records scored
    metrics: dict[str, float | None]  # metric -> score; None if it could not be computed
    controls: dict[str, dict[str, float | None]]  # control, such as a baseline -> metric -> score
    coverage: dict[str, int]  # counts of records, such as `predicted` and `missing_video`
    source: ScoredSource  # which examples were scored
    intervals: dict[str, list[float] | None] | None = None  # metric -> its confidence interval
    breakdown: dict[str, dict[str, dict[str, Any]]] | None = None  # tag -> its value -> scores
    scorer: dict[str, Any] | None = None  # for dialogues: the tokenizer, stop words and so on
    unparsed_examples: list[dict[str, str]] | None = None  # `id` and `reply` of the first few
    by_video: dict[str, list[Any]] | None = None  # video -> [score sum, count], for paired tests
    reply_tokens: str | None = None  # a digest that must be equal for reply losses to compare
    reply_loss_by_video: dict[str, list[float]] | None = None  # video -> [loss sum, token count]
    reply_loss_against: dict[str, dict[str, Any]] | None = None  # control -> a paired test
    # The `examples` with gold evidence, and of those: `without_span` and `length_assumed`.
    evidence_counts: dict[str, int] | None = None
    # Each bin of confidence: its `low`, `high`, `examples`, mean `confidence` and `accuracy`.
    reliability: list[dict[str, int | float]] | None = None
    # None if the answers have no confidence, or if it came from another model's file.
    confidence: Literal["calibrated", "raw"] | None = None

    @property
    def coverage_notes(self) -> list[str]:
        """Notes on skipped rows, replies that were cut off, confidences and evidence."""
        notes = []
        split = self.split or "test"  # `vqa score` may be given a file that names no split.
        if count := self.coverage.get("skipped_rows"):
            notes.append(f"{format_count(count, 'bad row')} of the {split} file skipped")
        if count := self.coverage.get("reached_max_length"):
            notes.append(f"{count:,} of the {split} replies reached the length limit")
        if self.confidence == "raw":
            notes.append("confidences are raw, not calibrated on validation data")
        if self.confidence == "calibrated" and self.split == "val":
            notes.append("confidences were calibrated on validation data, which favours this split")
        return notes + self._evidence_notes()

    def _evidence_notes(self) -> list[str]:
        if not self.evidence_counts:
            return []
        notes = []
        if (count := self.evidence_counts["examples"]) < self.examples:
            notes.append(
                f"evidence is scored on the {format_count(count, 'example')} with gold spans"
            )
        if count := self.evidence_counts["without_span"]:
            notes.append(
                f"evidence counts as zero for {format_count(count, 'answer')} without a span"
            )
        if self.evidence_counts["length_assumed"]:
            notes.append("where a video's length is unknown, the floors end it at its latest span")
        return notes


class Results(BaseModel):
    """The results.json of a run, an evaluation or saved predictions."""

    training: Training | None  # None if no training belongs to these results
    splits: list[Scores]  # one for each scored split
    notes: list[str] = []  # for people; no code depends on their wording
    files: dict[str, str] = {}  # relative path -> SHA-256, of the predictions, examples and so on


class EvaluationManifest(BaseModel):
    """The evaluation.json of one `vqa predict`."""

    name: str  # the evaluation's name in reports
    run: str  # the folder of the run that answered
    manifest: Manifest  # a copy of that run's, so that this folder can be reported without it
    weights_sha256: str  # the hash of that run's weights file
    dataset: str  # the data set that was answered
    store: str  # the absolute path of the store that was read
    eval: dict[str, Any]  # the `eval` settings that were used
    scored: dict[str, str]  # each split that was answered -> that split's file fingerprint
    inputs: str | None  # a digest of the features that were read
    evidence: dict[str, str] = {}  # each split with gold evidence -> a digest of its source
    data: dict[str, Any] = {}  # the protocol and fraction that chose its records
    code: str | None = None  # the hash of a custom model's Python file when it gave these answers
    notes: list[str]  # for people; no code depends on their wording
    files: dict[str, str] = {}  # relative path -> SHA-256, of the files written before predicting
