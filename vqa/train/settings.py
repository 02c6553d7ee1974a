"""A run's settings: a preset, then a TOML file, then `--set`."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vqa.errors import VqaError
from vqa.hub import BERT
from vqa.model.dsr.config import DsrConfig
from vqa.model.scga.config import ScgaConfig

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Config = TypeVar("Config", DsrConfig, ScgaConfig)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Train(_Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int = Field(default=10, ge=1)
    max_steps: int = Field(default=0, ge=0)  # 0: no limit
    batch_size: int = Field(default=256, ge=1)  # questions a step, over all devices
    group: int = Field(default=16, ge=1)  # records that share a read of a video
    accumulate: int = Field(default=1, ge=1)  # parts of a step, to save memory
    learning_rate: float = Field(default=5e-5, gt=0)
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup: float = Field(default=0.1, ge=0)  # below 1, a share of the run; otherwise steps
    betas: tuple[float, float] = (0.9, 0.98)
    epsilon: float = Field(default=1e-8, gt=0)
    weight_decay: float = Field(default=1e-3, ge=0)
    clip_norm: float = Field(default=5.0, ge=0)  # 0: no clipping
    precision: Precision = "auto"
    pretrained: bool = False  # DSR: start from BERT's weights
    bert: str = BERT


class Data(_Section):
    protocol: Literal["balanced", "novel_comp", "more_steps"] = "balanced"
    fraction: float = Field(default=1.0, gt=0, le=1)
    holdout: float = Field(default=0.1, gt=0, lt=0.5)  # share of videos in a carved split
    split_seed: int = Field(default=0, ge=0)
    captions: bool = True
    min_word_count: int = Field(default=2, ge=1)
    max_history: int = Field(default=64, ge=1)


class Eval(_Section):
    controls: bool = True
    eval_batch_size: int = Field(default=128, ge=1)
    eval_precision: Precision = "fp32"
    beam: int = Field(default=5, ge=1)
    max_length: int = Field(default=30, ge=1)
    length_penalty: float = 1.0


class Job(_Section):
    """Settings that change no result, and so may change when a run resumes."""

    log_every: int = Field(default=20, ge=1)
    checkpoint_minutes: float = Field(default=10.0, ge=0)
    cache_gb: float = Field(default=1.0, ge=0)
    loaders: int = Field(default=0, ge=0)  # threads; 0: one on a CPU, up to 8 for a GPU
    tensorboard: bool = False


class Settings(_Section, Generic[Config]):
    model: Config
    train: Train
    data: Data
    eval: Eval
    job: Job


KINDS: dict[str, type[Settings[Any]]] = {"dsr": Settings[DsrConfig], "scga": Settings[ScgaConfig]}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "dsr": {
        "paper": {"train.pretrained": True},
        "small": {
            "model.width": 96,
            "model.heads": 4,
            "model.hidden": 192,
            "model.fusion_layers": 3,
            "model.pre_norm": True,
            "model.attention_dropout": 0.0,
            "model.grid_kernel": 1,
            "model.feature_dropout": 0.8,
            "model.feature_power": 0.25,
            "model.standardise": True,
            "model.sampler_layers": 1,
            "model.sampler_hidden": 192,
            "train.epochs": 16,
            "train.batch_size": 32,
            "train.group": 8,
            "train.learning_rate": 1.5e-3,
            "train.weight_decay": 0.05,
            "train.clip_norm": 1.0,
        },
    },
    "scga": {
        "paper": {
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
            "model.visual_gate": True,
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
            "eval.length_penalty": 0.75,
        },
    },
}


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= _flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    parsed = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise VqaError(f"--set takes KEY=VALUE, such as train.epochs=5; got {assignment}.")
        try:
            parsed[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key.strip()] = text.strip()  # A word needs no quotes.
    return parsed


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise VqaError(f"{path} cannot be read as TOML ({error}). Mend it.") from None


def validate(model: str, tree: Mapping[str, Any]) -> Settings[Any]:
    sections: dict[str, Any] = {name: {} for name in KINDS[model].model_fields}
    try:
        return KINDS[model].model_validate(sections | dict(tree))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise VqaError(f"Bad settings. {'; '.join(problems)}. See docs/settings.md.") from None


def resolve(
    model: str, preset: str, config: Path | None, overrides: Mapping[str, Any]
) -> Settings[Any]:
    if model not in KINDS or preset not in PRESETS[model]:
        raise VqaError("The model is dsr or scga, and the preset is paper or small.")
    known = list(_flatten(validate(model, {}).model_dump()))
    # No two sections share a key, so the section may be left out.
    full = {name: name for name in known} | {name.partition(".")[2]: name for name in known}
    tree: dict[str, dict[str, Any]] = {}
    for layer in (PRESETS[model][preset], _read_toml(config) if config else {}, overrides):
        for key, value in _flatten(layer).items():
            if (name := full.get(key.lower().replace("-", "_"))) is None:
                near = difflib.get_close_matches(key, full, 1)
                hint = f"Did you mean {full[near[0]]}?" if near else "See docs/settings.md."
                raise VqaError(f"{model} has no setting {key}. {hint}")
            section, _, field = name.partition(".")
            tree.setdefault(section, {})[field] = value
    settings = validate(model, tree)
    if not all(0 <= beta < 1 for beta in settings.train.betas):
        raise VqaError("train.betas must each be from 0 to below 1.")
    if model == "scga" and settings.eval.max_length > settings.model.max_tokens:
        raise VqaError("eval.max_length cannot exceed model.max_tokens.")
    if model == "scga" and settings.train.pretrained:
        raise VqaError("SCGA has no pretrained weights. Leave train.pretrained false.")
    return settings
