"""The row of vision-language models in the table of models: presets and ablations."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vqa.model.vlm.config import VlmConfig
from vqa.tasks.settings import Settings
from vqa.tasks.spec import BERT_SETTINGS, AblationRow, ModelSpec

if TYPE_CHECKING:
    from vqa.tasks.base import AnyTask

ZERO_SHOT = "zero-shot"
_PREDICTION = {"eval_batch_size": 512, "eval_precision": "auto", "beam": 1, "max_length": 64}
_TRAINING = {
    "epochs": 1,
    "batch_size": 24,
    "group": 48,
    "warmup": 0.03,
    "weight_decay": 0.0,
    "clip_norm": 1.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "small": {"train": _TRAINING | {"learning_rate": 3e-4}, "eval": _PREDICTION},
    "best": {
        "model": {"name": "Qwen/Qwen3-VL-4B-Instruct"},
        "train": _TRAINING | {"learning_rate": 1e-4},
        "eval": _PREDICTION,
    },
    # An untuned model heeds an instruction best at the end. A tuned one has it first, where all
    # of a video's questions share its tokens.
    ZERO_SHOT: {
        "model": {"rank": 0, "prompt": "{question} Answer with one word."},
        "eval": _PREDICTION,
    },
}
ROWS = (
    AblationRow("full", {}, main=True),
    AblationRow("blind", {}, main=True, blind=True),
)
_UNUSED = (
    *BERT_SETTINGS,
    "data.min_word_count",
    "data.max_history",
    "eval.beam",
    "eval.length_penalty",
    "eval.answers",
)


def _task_class(settings: Settings[VlmConfig]) -> "type[AnyTask]":
    if settings.model.rank:
        return resolve_name("vqa.tasks.vlm.tuning:TunedVlmTask")
    return resolve_name("vqa.tasks.vlm.task:VlmTask")


def _download(name: str) -> object:
    from vqa.tasks.vlm.loading import download  # It imports torch.

    return download(name)


def _downloads(settings: Settings[VlmConfig]) -> dict[str, Callable[[], object]]:
    return {settings.model.name: partial(_download, settings.model.name)}


SPEC = ModelSpec(
    name="vlm",
    record_kinds=("questions", "dialogues"),
    features=("frames", "speech"),
    config=VlmConfig,
    presets=PRESETS,
    gpu_preset="best",
    choose_task_class=_task_class,
    rows=ROWS,
    unused=lambda _: _UNUSED,
    downloads=_downloads,
    fetched_only_with="model.name",
)
