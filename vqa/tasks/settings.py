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


class TrainSettings(_Section):
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Seed of the initial weights, the order of the data and dropout.",
    )
    epochs: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        default=10,
        description="Number of epochs. With auto, it is chosen to give about auto_steps steps.",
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
        default=16,
        ge=1,
        description="Keep up to this many records of one video together in a step.",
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


class DataSettings(_Section):
    protocol: Literal["balanced", "novel_comp", "more_steps"] = Field(
        default="balanced",
        description="AGQA's protocol: balanced (all records), novel_comp or more_steps.",
    )
    fraction: float = Field(
        default=1.0, gt=0, le=1, description="Use a seeded subset of this share of every split."
    )
    holdout: float = Field(
        default=0.1,
        gt=0,
        lt=0.5,
        description="Share of the training videos to set aside for a missing val or test split.",
    )
    split_seed: int = Field(
        default=0,
        ge=0,
        description="Seed for data.fraction and data.holdout. It is independent of train.seed.",
    )
    shared_videos: Literal["refuse", "drop", "keep"] = Field(
        default="refuse",
        description="What to do with a video that is both scored and learned from: refuse to "
        "train, drop it from train and val, or keep it, which every report then shows.",
    )
    captions: bool = Field(
        default=True, description="Let a dialogue model read the caption and the summary."
    )
    min_word_count: int = Field(
        default=2,
        ge=1,
        description="SCGA's vocabulary has the words that occur at least this often in training.",
    )
    max_history: int = Field(
        default=64,
        ge=1,
        description="Join a dialogue's subtitle lines into at most this many turns.",
    )
    frames: int = Field(
        default=0,
        ge=0,
        le=512,
        description="Resample the features to this many frames. 0 keeps their own number.",
    )


class EvalSettings(_Section):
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
    max_length: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        default=30,
        description="Most tokens in a generated reply. With auto, there is room for the longest "
        "training answer, and for at least 30 tokens.",
    )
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
    prefix_cache_gb: float = Field(
        default=20.0,
        ge=0,
        description="Keep up to this many GB of vision towers' outputs in $VQA_CACHE/prefixes.",
    )
    loaders: int = Field(
        default=0,
        ge=0,
        description="Threads that prepare batches. 0 means one on a CPU, and up to 8 for a GPU.",
    )
    tensorboard: bool = Field(default=False, description="Also write the log for TensorBoard.")


class Settings(_Section, Generic[Config]):
    model: Config
    train: TrainSettings
    data: DataSettings
    eval: EvalSettings
    job: JobSettings


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested sections into dotted keys: {"train": {"seed": 1}} becomes {"train.seed": 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE arguments of `--set`. Each value is read as in a TOML file."""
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
    """Read a TOML file of settings. Any byte order mark is skipped."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise VqaError(f"{path} cannot be read as TOML ({error}). Mend it.") from None


def validate(config: type, tree: Mapping[str, Any]) -> Settings[Any]:
    """Check nested settings, and fill in the defaults. `config` is the `model` section's class."""
    empty_sections: dict[str, Any] = {name: {} for name in Settings.model_fields}
    try:
        return Settings[config].model_validate(empty_sections | dict(tree))  # type: ignore[valid-type]
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()
        )
        raise VqaError(f"Bad settings. {problems}. See docs/settings.md.") from None


@cache
def _full_names(config: Hashable) -> dict[str, str]:
    """Map each way to write a setting's key, with or without its section, to its full name."""
    full_names = list(flatten(validate(cast(type, config), {}).model_dump()))
    by_key = {name: name for name in full_names}
    # If two sections have a setting of one name, the earlier section's is meant: the model's.
    for name in reversed(full_names):
        _, _, short_name = name.partition(".")
        by_key[short_name] = name
    return by_key


def full_name(config: type, key: str) -> str | None:
    """The setting that a key means, such as train.batch_size for "Batch-Size"; None if unknown."""
    names = _full_names(config)
    return names.get(key) or names.get(key.lower().replace("-", "_"))


def meanings(config: type) -> dict[str, str]:
    """Each setting's description, by its full name. Those of a custom model have none."""
    descriptions: dict[str, str] = {}
    if dataclasses.is_dataclass(config):
        for model_field in dataclasses.fields(config):
            descriptions[f"model.{model_field.name}"] = model_field.metadata["meaning"]
    sections: dict[str, type[BaseModel]] = {
        "train": TrainSettings,
        "data": DataSettings,
        "eval": EvalSettings,
        "job": JobSettings,
    }
    for section, section_class in sections.items():
        for name, field in section_class.model_fields.items():
            descriptions[f"{section}.{name}"] = field.description or ""
    return descriptions


def _nearest_name(config: type, key: str) -> str | None:
    """The setting that a wrong key probably means: by its initials, as in lr, or its spelling."""
    names = _full_names(config)
    key_without_section = key.lower().rpartition(".")[2]
    # In reverse, so that lr means the shared learning_rate, and not a model's language_rate.
    for name in reversed(dict.fromkeys(names.values())):
        words = name.partition(".")[2].split("_")
        initials = "".join(word[:1] for word in words)
        if len(words) > 1 and initials == key_without_section:
            return name
    similar = difflib.get_close_matches(key.lower(), names, n=1)
    return names[similar[0]] if similar else None


def merge_layers(config: type, model_name: str, *layers: Mapping[str, Any]) -> Settings[Any]:
    """Merge layers of settings, in which later ones override earlier ones, and check the result."""
    sections: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for key, value in flatten(layer).items():
            name = full_name(config, key)
            if name is None:
                nearest = _nearest_name(config, key)
                hint = f" Did you mean {nearest}?" if nearest else ""
                raise VqaError(
                    f"{model_name} has no setting {key}.{hint} `vqa settings` lists them."
                )
            section, _, field = name.partition(".")
            sections.setdefault(section, {})[field] = value
    settings = validate(config, sections)
    if not all(0 <= beta < 1 for beta in settings.train.betas):
        raise VqaError("train.betas must each be from 0 to below 1.")
    return settings


def changed_settings_between(base: Settings[Any], chosen: Settings[Any]) -> dict[str, Any]:
    """The settings of `chosen` that differ from `base`, leaving out the seed and `job` settings."""
    base_values = flatten(base.model_dump(mode="json", exclude={"job"}))
    chosen_values = flatten(chosen.model_dump(mode="json", exclude={"job"}))
    return {
        key: value
        for key, value in chosen_values.items()
        if value != base_values[key] and key != "train.seed"
    }
