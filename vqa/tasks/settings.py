"""A run's settings: a preset, then a TOML file, then `--set`."""

import difflib
import tomllib
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vqa.errors import VqaError
from vqa.hub import BERT

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Config = TypeVar("Config")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Train(_Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: Annotated[int, Field(ge=1)] | Literal["auto"] = 10
    auto_steps: int = Field(default=2000, ge=1)  # that `auto` epochs come near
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
    average: float = Field(default=0.0, ge=0, lt=1)  # the decay of a moving average of the weights


class Data(_Section):
    protocol: Literal["balanced", "novel_comp", "more_steps"] = "balanced"
    fraction: float = Field(default=1.0, gt=0, le=1)
    holdout: float = Field(default=0.1, gt=0, lt=0.5)  # share of videos in a carved split
    split_seed: int = Field(default=0, ge=0)
    captions: bool = True
    min_word_count: int = Field(default=2, ge=1)
    max_history: int = Field(default=64, ge=1)
    frames: int = Field(default=0, ge=0, le=512)  # that features are resampled to; 0: by the data


class Eval(_Section):
    controls: bool = True
    eval_batch_size: int = Field(default=128, ge=1)
    eval_precision: Precision = "fp32"
    beam: int = Field(default=5, ge=1)
    max_length: int = Field(default=30, ge=1)
    length_penalty: float = 1.0
    answers: tuple[str, ...] = ()  # to choose among, besides those of training


class JobSettings(_Section):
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
    job: JobSettings


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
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


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise VqaError(f"{path} cannot be read as TOML ({error}). Mend it.") from None


def validate(config: type, tree: Mapping[str, Any]) -> Settings[Any]:
    """`config` is the type of the `model` section."""
    sections: dict[str, Any] = {name: {} for name in Settings.model_fields}
    try:
        return Settings[config].model_validate(sections | dict(tree))  # type: ignore[valid-type]
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise VqaError(f"Bad settings. {'; '.join(problems)}. See docs/settings.md.") from None


@cache
def _names(config: Hashable) -> dict[str, str]:
    """The section may be left out of a key. Where two have it, the model's own is meant."""
    known = list(flatten(validate(cast(type, config), {}).model_dump()))
    return {name: name for name in known} | {n.partition(".")[2]: n for n in reversed(known)}


def full_name(config: type, key: str) -> str | None:
    return _names(config).get(key) or _names(config).get(key.lower().replace("-", "_"))


def layered(config: type, owner: str, *layers: Mapping[str, Any]) -> Settings[Any]:
    """Later layers win. `owner` names the model in errors."""
    full = _names(config)
    tree: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for key, value in flatten(layer).items():
            if (name := full_name(config, key)) is None:
                near = difflib.get_close_matches(key, full, 1)
                hint = f"Did you mean {full[near[0]]}?" if near else "See docs/settings.md."
                raise VqaError(f"{owner} has no setting {key}. {hint}")
            section, _, field = name.partition(".")
            tree.setdefault(section, {})[field] = value
    settings = validate(config, tree)
    if not all(0 <= beta < 1 for beta in settings.train.betas):
        raise VqaError("train.betas must each be from 0 to below 1.")
    return settings


def changes(base: Settings[Any], chosen: Settings[Any]) -> dict[str, Any]:
    """The settings of `chosen` that differ, but for the seed and the `job` section."""
    was, now = (flatten(one.model_dump(mode="json", exclude={"job"})) for one in (base, chosen))
    return {key: value for key, value in now.items() if value != was[key] and key != "train.seed"}
