"""A run's settings: a preset, then a TOML file, then `--set`."""

import dataclasses
import difflib
import tomllib
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vqa.common.errors import VqaError
from vqa.pretrained.hub import BERT

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Config = TypeVar("Config")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Train(_Section):
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Seed of the initial weights, the order of the data and dropout.",
    )
    epochs: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        default=10, description="Number of epochs, or auto to come near auto_steps."
    )
    auto_steps: int = Field(
        default=2000,
        ge=1,
        description="Number of steps that epochs=auto aims for, within 1 to 24 epochs.",
    )
    max_steps: int = Field(
        default=0, ge=0, description="Stop after this many steps. 0 means no limit."
    )
    batch_size: int = Field(
        default=256, ge=1, description="Number of questions in a step, over all devices."
    )
    group: int = Field(
        default=16, ge=1, description="Number of records that share one read of a video."
    )
    accumulate: int = Field(
        default=1, ge=1, description="Take each step in this many parts, to save memory."
    )
    learning_rate: float = Field(default=5e-5, gt=0, description="The learning rate at its peak.")
    schedule: Literal["linear", "inverse_sqrt"] = Field(
        default="linear", description="How the learning rate falls: linear or inverse_sqrt."
    )
    warmup: float = Field(
        default=0.1,
        ge=0,
        description="Length of the warm-up: a share of the run if below 1, or else steps.",
    )
    betas: tuple[float, float] = Field(default=(0.9, 0.98), description="AdamW's two decay rates.")
    epsilon: float = Field(default=1e-8, gt=0, description="AdamW's epsilon.")
    weight_decay: float = Field(
        default=1e-3, ge=0, description="AdamW's weight decay, on matrices."
    )
    clip_norm: float = Field(
        default=5.0, ge=0, description="Clip the gradient's norm to this. 0 turns clipping off."
    )
    precision: Precision = Field(
        default="auto", description="Precision of training: auto, fp32, bf16 or fp16."
    )
    pretrained: bool = Field(default=False, description="Start DSR from BERT's weights.")
    bert: str = Field(
        default=BERT,
        description="Hub name or folder of the BERT whose tokenizer and weights DSR uses.",
    )
    average: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="Decay of a moving average of the weights. 0 keeps no average.",
    )


class Data(_Section):
    protocol: Literal["balanced", "novel_comp", "more_steps"] = Field(
        default="balanced", description="balanced, or AGQA's novel_comp or more_steps."
    )
    fraction: float = Field(
        default=1.0, gt=0, le=1, description="Use a seeded subset of this share of every split."
    )
    holdout: float = Field(
        default=0.1,
        gt=0,
        lt=0.5,
        description="Share of the training videos that a missing split is made from.",
    )
    split_seed: int = Field(
        default=0, ge=0, description="Seed of fraction and holdout, which is apart from train.seed."
    )
    captions: bool = Field(default=True, description="Let SCGA read the caption and the summary.")
    min_word_count: int = Field(
        default=2, ge=1, description="A word needs this many uses to join SCGA's vocabulary."
    )
    max_history: int = Field(
        default=64, ge=1, description="More subtitles than this are joined into this many turns."
    )
    frames: int = Field(
        default=0,
        ge=0,
        le=512,
        description="Resample the features to this many frames. 0 keeps their own number.",
    )


class Eval(_Section):
    controls: bool = Field(
        default=True, description="Also predict with swapped videos and with shuffled frames."
    )
    eval_batch_size: int = Field(
        default=128, ge=1, description="Number of questions in a batch of validation or prediction."
    )
    eval_precision: Precision = Field(
        default="fp32", description="Precision of prediction: auto, fp32, bf16 or fp16."
    )
    beam: int = Field(
        default=5, ge=1, description="Width of the beam search. 1 is greedy decoding."
    )
    max_length: int = Field(default=30, ge=1, description="Most tokens in a generated reply.")
    length_penalty: float = Field(
        default=1.0, description="A greater value favours longer replies."
    )
    answers: tuple[str, ...] = Field(
        default=(), description="More answers to choose among, besides those of training."
    )


class JobSettings(_Section):
    """Settings that change no result, and so may change when a run resumes."""

    log_every: int = Field(
        default=20, ge=1, description="Write the losses to the log after this many steps."
    )
    checkpoint_minutes: float = Field(
        default=10.0, ge=0, description="Save a checkpoint after this many minutes."
    )
    cache_gb: float = Field(default=1.0, ge=0, description="Keep this many GB of videos in memory.")
    loaders: int = Field(
        default=0,
        ge=0,
        description="Threads that prepare batches. 0 means one on a CPU, and up to 8 for a GPU.",
    )
    tensorboard: bool = Field(default=False, description="Also write the log for TensorBoard.")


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


def meanings(config: type) -> dict[str, str]:
    """Each setting's meaning, by its full name. The settings of a user's own model have none."""
    found: dict[str, str] = {}
    if dataclasses.is_dataclass(config):
        found = {f"model.{one.name}": one.metadata["meaning"] for one in dataclasses.fields(config)}
    sections: dict[str, type[BaseModel]] = {
        "train": Train,
        "data": Data,
        "eval": Eval,
        "job": JobSettings,
    }
    for section, kind in sections.items():
        for name, field in kind.model_fields.items():
            found[f"{section}.{name}"] = field.description or ""
    return found


def _nearest_name(config: type, key: str) -> str | None:
    """The setting that a wrong key probably means: by its initials, as in lr, or its spelling."""
    names, word = _names(config), key.lower().rpartition(".")[2]
    for name in reversed(dict.fromkeys(names.values())):  # Common settings before the model's.
        parts = name.partition(".")[2].split("_")
        if len(parts) > 1 and "".join(part[:1] for part in parts) == word:
            return name
    close = difflib.get_close_matches(key.lower(), names, 1)
    return names[close[0]] if close else None


def full_name(config: type, key: str) -> str | None:
    return _names(config).get(key) or _names(config).get(key.lower().replace("-", "_"))


def layered(config: type, owner: str, *layers: Mapping[str, Any]) -> Settings[Any]:
    """Later layers win. `owner` names the model in errors."""
    tree: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for key, value in flatten(layer).items():
            if (name := full_name(config, key)) is None:
                nearest = _nearest_name(config, key)
                hint = f" Did you mean {nearest}?" if nearest else ""
                raise VqaError(f"{owner} has no setting {key}.{hint} `vqa settings` lists them.")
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
