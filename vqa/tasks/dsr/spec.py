"""DSR's presets and ablation rows. A row's `paper` score is accuracy on a tenth of AGQA."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.model.dsr.config import DsrConfig
from vqa.pretrained import timm_models
from vqa.pretrained.hub import pretrained_file, pretrained_folder
from vqa.tasks.settings import Settings
from vqa.tasks.spec import (
    BERT_SETTINGS,
    DIALOGUE_SETTINGS,
    GENERATION_SETTINGS,
    AblationRow,
    ModelSpec,
)

if TYPE_CHECKING:
    from vqa.tasks.base import AnyTask

BERT_OPTION = "--set train.bert=FOLDER"
ENCODER_OPTION = "--set model.question_encoder=FOLDER"
BACKBONE_OPTION = "--set model.backbone_weights=FILE"
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"train.pretrained": True},
    "small": {
        "model.width": 96,
        "model.heads": 4,
        "model.hidden": 192,
        "model.fusion_layers": 2,
        "model.pre_norm": True,
        "model.attention_dropout": 0.0,
        "model.grid_kernel": 1,
        "model.feature_dropout": 0.8,
        "model.feature_power": 0.25,
        "model.standardise": True,
        "model.reference_points": "question",
        "model.head_reads_samples": True,
        "model.queries": 4,
        "model.points": 3,
        "model.sampler_layers": 1,
        "model.sampler_hidden": 192,
        "train.epochs": 16,
        "train.batch_size": 32,
        "train.group": 8,
        "train.learning_rate": 1.5e-3,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
    },
    "best": {
        "model.architecture": "phrases",
        "model.question_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "model.answer_embeddings": True,
        "model.similarity": True,
        "model.width": 128,
        "model.heads": 4,
        "model.hidden": 256,
        "model.text_layers": 1,
        "model.attention_dropout": 0.0,
        "model.feature_dropout": 0.85,
        "model.standardise": True,
        "model.reference_points": "question",
        "model.queries": 4,
        "model.points": 3,
        "model.regulariser": "none",
        "train.epochs": "auto",
        "train.auto_steps": 1250,
        "train.batch_size": 128,
        "train.group": 4,
        "train.learning_rate": 3e-3,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
        "train.average": 0.995,
    },
}
# The `model` settings that only one of the two architectures reads.
FUSION_ONLY = (
    "fusion_layers",
    "pre_norm",
    "grid_kernel",
    "words_in_context",
    "head_reads_samples",
    "sampler_layers",
    "sampler_heads",
    "sampler_hidden",
    "ground_up_to",
    "words_alone",
    "pooled_tokens",
)
PHRASES_ONLY = ("phrases", "comparison", "mention_weight")
# The settings that only a run on frames reads.
FRAMES_ONLY = (
    "model.backbone",
    "model.backbone_weights",
    "model.backbone_size",
    "model.backbone_cells",
    "model.frozen_stages",
    "model.backbone_learning_rate",
)
# For each baseline value of `model.sampling`, the setting that says how much it samples.
BASELINE_SIZES = {"random": "random_cells", "dense": "dense_frames", "sparse": "sparse_clips"}


def _baseline(
    name: str, table: int, paper: float, main: bool = False, **settings: Any
) -> AblationRow:
    """Make the ablation row of a baseline that replaces DSR's sampler with a fixed sampling.

    Such a baseline feeds the cross-modal transformer, so `best`, which has none, cannot run it.
    """
    return AblationRow(name, settings, tables=(table,), paper=paper, main=main, not_for=("best",))


ROWS = [
    AblationRow("full", {}, tables=(3, 4, 5), paper=0.5324, main=True),
    _baseline("dense-2", table=3, paper=0.5021, sampling="dense", dense_frames=2),
    _baseline("dense-4", table=3, paper=0.5120, sampling="dense", dense_frames=4),
    _baseline("dense-8", table=3, paper=0.5075, sampling="dense", dense_frames=8),
    _baseline("sparse-1", table=4, paper=0.5057, sampling="sparse", sparse_clips=1),
    _baseline("sparse-2", table=4, paper=0.5217, sampling="sparse", sparse_clips=2),
    _baseline("sparse-4", table=4, paper=0.5280, main=True, sampling="sparse", sparse_clips=4),
    _baseline("sparse-16", table=4, paper=0.5293, sampling="sparse", sparse_clips=16),
    AblationRow("no-dependency", {"dependency": False}, tables=(5,), paper=0.5226, main=True),
    AblationRow("queries-5", {"queries": 5}, tables=(5,), paper=0.4755),
    AblationRow("queries-10", {"queries": 10}, tables=(5,), paper=0.5129),
    AblationRow("queries-50", {"queries": 50}, tables=(5,), paper=0.5204),
    AblationRow("global-only", {"tokens": "global"}, tables=(5,), paper=0.5064, main=True),
    AblationRow("local-only", {"tokens": "local"}, tables=(5,), paper=0.4572, main=True),
    AblationRow(
        "no-regulariser",
        {"regulariser": "none"},
        tables=(5,),
        paper=0.5097,
        main=True,
        not_for=("best",),
    ),
    AblationRow("contrastive", {"regulariser": "contrastive"}, tables=(5,), paper=0.4984),
    AblationRow("mcr", {"regulariser": "mcr"}, tables=(5,), paper=0.5106),
    _baseline("random-57", table=5, paper=0.5181, main=True, sampling="random", random_cells=57),
    AblationRow("blind", {}, main=True, blind=True),
    AblationRow(
        "printed-sampler", {"reference_points": "learned"}, main=True, not_for=("paper", "best")
    ),
    AblationRow("printed-sampler", {"reference_points": "learned"}, main=True, preset="best"),
    AblationRow("no-sampler", {"tokens": "global"}, preset="best"),
    AblationRow("no-comparison", {"comparison": False}, preset="best"),
    AblationRow("no-mention-loss", {"mention_weight": 0.0}, preset="best"),
    AblationRow("no-question-encoder", {"question_encoder": ""}, preset="best"),
    AblationRow(
        "no-answer-embeddings", {"answer_embeddings": False, "similarity": False}, preset="best"
    ),
    AblationRow("no-similarity", {"similarity": False}, preset="best"),
    AblationRow("no-averaging", {"average": 0.0}, preset="best"),
]


def backbone_name(config: DsrConfig) -> str:
    """Return timm's full name for the backbone that the settings choose."""
    name = timm_models.full_name(config.backbone)
    if name is None:
        raise VqaError(
            f"timm has no model {config.backbone}. Give model.backbone a name from "
            f"timm.list_models(), and any weights of your own with {BACKBONE_OPTION}."
        )
    return name


def backbone_source(config: DsrConfig) -> str:
    """Return the hub name or the path of the backbone's pretrained weights."""
    return config.backbone_weights or f"timm/{backbone_name(config)}"


def _downloads(settings: Settings[DsrConfig]) -> dict[str, Callable[[], object]]:
    """Name each pretrained part that these settings need, with a function that fetches it."""
    downloads = _text_downloads(settings)
    source = backbone_source(settings.model)
    if source != backbone_source(DsrConfig()):  # The default is fetched for extracting grids.
        downloads[source] = partial(pretrained_file, source, "model.safetensors", BACKBONE_OPTION)
    return downloads


def _text_downloads(settings: Settings[DsrConfig]) -> dict[str, Callable[[], object]]:
    """Return the downloads of the question encoder, or else those of BERT."""
    if encoder := settings.model.question_encoder:
        return {encoder: partial(pretrained_folder, encoder, ENCODER_OPTION)}
    fetch_from_bert = partial(pretrained_file, settings.train.bert, option=BERT_OPTION)
    downloads: dict[str, Callable[[], object]] = {
        "BERT's tokenizer": partial(fetch_from_bert, "tokenizer.json")
    }
    if settings.train.pretrained:
        downloads["BERT's weights"] = partial(fetch_from_bert, "model.safetensors")
    return downloads


def _task_class(settings: Settings[DsrConfig]) -> "type[AnyTask]":
    """Import the task of the chosen architecture. It is imported late because it loads torch."""
    if settings.model.architecture == "phrases":
        return resolve_name("vqa.tasks.dsr.best:PhraseDsrTask")
    if settings.model.is_best_version_1:
        return resolve_name("vqa.tasks.dsr.released:ReleasedDsrTask")
    return resolve_name("vqa.tasks.dsr.task:DsrTask")


def _check_settings(settings: Settings[DsrConfig]) -> None:
    """Raise if the settings contradict each other."""
    if settings.model.question_encoder and settings.train.pretrained:
        raise VqaError("Use model.question_encoder or train.pretrained, not both.")
    if settings.model.architecture == "phrases" and settings.train.pretrained:
        raise VqaError("The preset best takes no weights from BERT. Leave train.pretrained false.")
    if settings.model.is_best_version_1 and settings.model.words_in_context:
        raise VqaError(
            "question_encoder, answer_embeddings and pooled_tokens are not for this preset. Leave "
            "them out, or use --preset best."
        )


def _unused_settings(settings: Settings[DsrConfig]) -> list[str]:
    """List the settings that have no effect, given the values of the others."""
    model = settings.model
    unused = [
        f"model.{key}" for sampling, key in BASELINE_SIZES.items() if sampling != model.sampling
    ]
    if not model.answer_embeddings:
        unused.append("eval.answers")
    if not model.ground_up_to:
        unused.append("model.words_alone")
    if model.question_encoder:
        unused += BERT_SETTINGS
    other_architecture = FUSION_ONLY if model.architecture == "phrases" else PHRASES_ONLY
    unused += [f"model.{key}" for key in other_architecture]
    if model.reference_points == "learned":
        unused += ["model.proposals", "model.exploration"]
    return list(dict.fromkeys([*unused, *GENERATION_SETTINGS, *DIALOGUE_SETTINGS]))


SPEC = ModelSpec(
    name="dsr",
    record_kinds=("questions",),
    features=("grids", "vectors", "frames", "sound", "speech"),
    config=DsrConfig,
    presets=PRESETS,
    choose_task_class=_task_class,
    choose_frames_task_class=lambda _: resolve_name("vqa.tasks.dsr.from_frames:DsrFromFramesTask"),
    frames_only=FRAMES_ONLY,
    rows=ROWS,
    default_table=5,
    paper_metric="accuracy on a tenth of AGQA",
    unused=_unused_settings,
    check=_check_settings,
    parse_switch="dependency",
    downloads=_downloads,
)
