"""SCGA's presets and ablation rows. A row's `paper` score is CIDEr on AVSD at DSTC7."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.model.scga.config import ScgaConfig
from vqa.pretrained.hub import pretrained_folder
from vqa.tasks.settings import Settings
from vqa.tasks.spec import BERT_SETTINGS, AblationRow, ModelSpec

if TYPE_CHECKING:
    from vqa.tasks.base import AnyTask

LANGUAGE_OPTION = "--set model.language_model=FOLDER"
MULTILINGUAL_OPTION = "--set language_model=bigscience/mt0-small"
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "model.max_tokens": 4096,
        "train.epochs": 20,
        "train.batch_size": 32,
        "train.group": 1,
        "train.learning_rate": (512 * 10_000) ** -0.5,  # the peak of Vaswani et al.'s schedule
        "train.schedule": "inverse_sqrt",
        "train.warmup": 10_000,
        "train.epsilon": 1e-9,
        "train.weight_decay": 0.0,
        "train.clip_norm": 0.0,
    },
    "small": {
        "model.width": 128,
        "model.hidden": 512,
        "model.decoder_layers": 2,
        "model.dropout": 0.1,
        "model.encoder_dropout": 0.0,
        "model.tie_embeddings": True,
        "model.max_tokens": 4096,
        "model.normalise_length": True,
        "model.visual_gate": True,
        "model.position_embeddings": True,
        "model.feature_dropout": 0.8,
        "model.feature_power": 0.5,
        "model.standardise": True,
        "train.epochs": 14,
        "train.batch_size": 48,
        "train.group": 6,
        "train.learning_rate": 3e-3,
        "train.warmup": 0.05,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
        "data.min_word_count": 3,
        "eval.max_length": "auto",
    },
    "best": {
        "model.language_model": "google/flan-t5-small",
        "model.width": 128,
        "model.hidden": 256,
        "model.dropout": 0.0,
        "model.encoder_dropout": 0.0,
        "model.visual_gate": True,
        "model.position_embeddings": True,
        "model.feature_dropout": 0.5,
        "model.standardise": True,
        "model.language_rate": 0.2,
        "model.tune_encoder_from": 10_000,
        "model.likeness": True,
        "model.max_tokens": 4096,
        "train.epochs": "auto",
        "train.auto_steps": 500,
        "train.batch_size": 32,
        "train.group": 1,
        "train.learning_rate": 3e-3,
        "train.warmup": 0.05,
        "train.weight_decay": 0.01,
        "train.clip_norm": 1.0,
        "eval.beam": 4,
        "eval.max_length": "auto",
        "eval.length_penalty": 0.5,
        "eval.eval_batch_size": 32,
    },
}
ROWS = [
    AblationRow("full", {}, tables=(1, 2), paper=1.201, main=True),
    AblationRow("no-caption", {"captions": False}, tables=(1,), paper=1.059),
    AblationRow(
        "no-textual-resolver", {"textual_resolver": False}, tables=(2,), paper=1.161, main=True
    ),
    AblationRow(
        "no-visual-resolver", {"visual_resolver": False}, tables=(2,), paper=1.189, main=True
    ),
    AblationRow(
        "no-resolver",
        {"textual_resolver": False, "visual_resolver": False},
        tables=(2,),
        paper=1.152,
        main=True,
    ),
    AblationRow(
        "no-video-reasoner", {"video_reasoner": False}, tables=(2,), paper=1.167, main=True
    ),
    AblationRow("hops-1", {"hops": [1] * 8}, tables=(2,), paper=1.182, main=True),
    AblationRow("hops-1-2", {"hops": [1, 1, 1, 1, 2, 2, 2, 2]}, tables=(2,), paper=1.194),
    AblationRow("hops-1-6", {"hops": [1, 2, 3, 4, 5, 5, 6, 6]}, tables=(2,), paper=1.197),
    AblationRow("hops-1-8", {"hops": [1, 2, 3, 4, 5, 6, 7, 8]}, tables=(2,), paper=1.187),
    AblationRow("blind", {}, main=True, blind=True),
    AblationRow("frozen-encoder", {"tune_encoder_from": 0}, preset="best"),
    AblationRow("frozen-decoder", {"language_rate": 0.0}, preset="best"),
    AblationRow("no-first-word", {"first_word_weight": 0.0}, preset="best"),
    AblationRow("no-likeness", {"likeness": False}, preset="best"),
    AblationRow("no-word-prior", {"word_prior": False}, preset="best"),
    AblationRow(
        "no-graph",
        {"textual_resolver": False, "visual_resolver": False, "video_reasoner": False},
        preset="best",
    ),
]
# The settings that only a run without a language model reads, and only a run with one.
FROM_SCRATCH_ONLY = (
    "model.decoder_layers",
    "model.tie_embeddings",
    "model.normalise_length",
    "data.min_word_count",
)
LANGUAGE_MODEL_ONLY = (
    "model.language_rate",
    "model.tune_encoder_from",
    "model.video_dropout",
    "model.first_word_weight",
    "model.likeness",
    "model.word_prior",
    "model.video_enters",
)


def _check_settings(settings: Settings[ScgaConfig]) -> None:
    """Raise if the settings contradict each other."""
    max_length = settings.eval.max_length
    if max_length != "auto" and max_length > settings.model.max_tokens:
        raise VqaError("eval.max_length cannot exceed model.max_tokens.")
    if settings.train.pretrained:
        raise VqaError("SCGA takes nothing from BERT. Leave train.pretrained false.")


def _task_class(settings: Settings[ScgaConfig]) -> "type[AnyTask]":
    """Import the task of the chosen architecture. It is imported late because it loads torch."""
    if not settings.model.language_model:
        return resolve_name("vqa.tasks.scga.task:ScgaTask")
    if settings.model.video_enters == "encoder":
        return resolve_name("vqa.tasks.scga.released:ReleasedScgaTask")
    return resolve_name("vqa.tasks.scga.best:BestScgaTask")


def _unused_settings(settings: Settings[ScgaConfig]) -> list[str]:
    """List the settings that have no effect, given the values of the others."""
    if not settings.model.language_model:
        unused = list(LANGUAGE_MODEL_ONLY)
    elif settings.model.video_enters == "logits":
        unused = [*FROM_SCRATCH_ONLY, "model.video_dropout"]
    else:
        unused = [*FROM_SCRATCH_ONLY, "model.word_prior"]
    return [*unused, *BERT_SETTINGS, "eval.answers"]


def _downloads(settings: Settings[ScgaConfig]) -> dict[str, Callable[[], object]]:
    """Name the language model, if the settings need one, with a function that fetches it."""
    name = settings.model.language_model
    return {name: partial(pretrained_folder, name, LANGUAGE_OPTION)} if name else {}


SPEC = ModelSpec(
    name="scga",
    record_kinds=("dialogues",),
    features=("objects", "grids", "vectors", "sound", "speech"),
    config=ScgaConfig,
    presets=PRESETS,
    choose_task_class=_task_class,
    rows=ROWS,
    default_table=2,
    paper_metric="CIDEr on AVSD at DSTC7",
    check=_check_settings,
    unused=_unused_settings,
    downloads=_downloads,
)
