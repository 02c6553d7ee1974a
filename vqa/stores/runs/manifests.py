"""What the JSON files of a run and of an evaluation hold, in the newest format."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from vqa.stores.features.kinds import Kind

RUN_FORMAT = 4
INPUTS_UNKNOWN_NOTE = "which features it read is unknown, as an early release did not record them"

RecordKind = Literal["questions", "dialogues"]
Tree = dict[str, dict[str, Any]]


class Parent(BaseModel):
    run: str
    weights_sha256: str


class Manifest(BaseModel):
    """run.json"""

    vqa_run_version: int
    vqa_version: str
    model: str
    dataset: str
    blind: bool
    preset: str
    preset_version: int
    settings: Tree
    recipes: Tree  # of its feature sets, in order, and of its parses
    shape: tuple[int, ...] | None  # of a video's features, as the model gets them
    feature_precision: str | None
    store: str
    data: str  # a digest of the files that it trained and validated on
    scored: dict[str, str]
    training_records: int
    notes: list[str]  # for people; no code depends on their wording
    test_carved: bool  # whether its test split was set aside from the training videos
    inputs_unknown: bool = False  # whether it trained without recording which features it read
    code_changed: bool = False  # whether a custom model's code changed while it trained
    records: RecordKind
    records_digest: str | None = None  # as `data`, whichever records lacked a video
    features: dict[str, Kind]
    pooled: tuple[str, int] | None = None  # the set whose pooled vectors it gets, and their width
    changed: dict[str, Any]  # settings that are not its preset's
    facts: dict[str, Any] = {}  # what its task adds to the protocol
    parent: Parent | None = None
    code: str | None = None  # the hash of a model's own file
    inputs: str | None = None  # a digest of the features that it trained and validated on
    files: dict[str, str] = {}  # SHA-256

    @property
    def parser_name(self) -> str:
        return self.recipes.get("parses", {}).get("parser", "")

    @property
    def all_notes(self) -> list[str]:
        """The stored notes, and a sentence for each doubt that a field records."""
        notes = list(self.notes)
        if self.inputs_unknown:
            notes.append(INPUTS_UNKNOWN_NOTE)
        if self.code_changed:
            notes.append("its model's code changed while it trained")
        return notes


class OutsideManifest(BaseModel):
    """run.json, of predictions that `vqa score --save` kept"""

    vqa_run_version: int
    vqa_version: str
    outside: str  # the name of their file
    model: str
    dataset: str
    records: RecordKind
    match: str
    inputs: list[str]  # hashes of all that decided its scores


class Training(BaseModel):
    """training.json, and `training` in results.json"""

    steps: int
    epochs: int
    best_epoch: int
    seconds: float | None = None
    device: str | None = None
    processes: int | None = None
    precision: str | None = None
    parameters: int | None = None
    validation: dict[str, float] = {}


def validation_scores(logged: Mapping[str, Any]) -> dict[str, float]:
    """The validation scores in a line of the log. The loss is left out if there are others."""
    scores = {
        key.removeprefix("val_"): value for key, value in logged.items() if key.startswith("val_")
    }
    return {key: value for key, value in scores.items() if key != "loss"} or scores


class ScoredSource(BaseModel):
    file: str
    edition: str | None
    digest: str  # Runs with the same one were scored on the same examples.
    content: str  # the same, whichever file the examples came in
    benchmark: str | None = None
    records: int | None = None  # in the stored split, of which a protocol may take a part
    subset: str | None = None  # a protocol that the file itself stands for
    videos: str | None = None  # a digest of the video files behind the features that were read
    features: str | None = None  # a digest of those features' stamps


class Scores(BaseModel):
    split: str
    examples: int
    metrics: dict[str, float | None]
    controls: dict[str, dict[str, float | None]]
    coverage: dict[str, int]
    source: ScoredSource
    intervals: dict[str, list[float] | None] | None = None
    breakdown: dict[str, dict[str, dict[str, Any]]] | None = None
    scorer: dict[str, Any] | None = None
    by_video: dict[str, list[Any]] | None = None
    reply_tokens: str | None = None  # Reply losses compare only if this digest is the same.
    reply_loss_by_video: dict[str, list[float]] | None = None
    reply_loss_against: dict[str, dict[str, Any]] | None = None  # a paired test for each control


class Results(BaseModel):
    """results.json"""

    training: Training | None
    splits: list[Scores]
    notes: list[str] = []
    files: dict[str, str] = {}


class EvaluationManifest(BaseModel):
    """evaluation.json. It repeats its run's manifest, so that it can be reported on its own."""

    name: str
    run: str
    manifest: Manifest
    weights_sha256: str
    dataset: str
    store: str
    eval: dict[str, Any]
    scored: dict[str, str]
    inputs: str | None
    data: dict[str, Any] = {}  # the protocol and fraction that chose its records
    code: str | None = None  # the hash of a model's own file, as it was for these answers
    notes: list[str]
    files: dict[str, str] = {}
