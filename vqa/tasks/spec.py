"""A model's row in the table of models. Reading one does not load torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.stores.features.kinds import Kind
from vqa.stores.runs.earlier_settings import EARLIER_PRESETS
from vqa.stores.runs.manifests import RecordKind
from vqa.tasks import settings
from vqa.tasks.settings import Settings

if TYPE_CHECKING:
    from vqa.tasks.base import AnyTask

# Shared settings that only some models use.
GENERATION_SETTINGS = ("eval.beam", "eval.max_length", "eval.length_penalty")
DIALOGUE_SETTINGS = ("data.captions", "data.min_word_count", "data.max_history")
BERT_SETTINGS = ("train.pretrained", "train.bert")


@dataclass(frozen=True)
class AblationRow:
    """One variant of a model in an ablation table."""

    name: str
    settings: dict[str, Any]  # that differ from the full model's
    tables: tuple[int, ...] = ()  # the numbers of the paper's tables that have this row
    paper: float | None = None  # the paper's score for it
    main: bool = False  # whether `vqa ablate` runs it when no table is chosen
    blind: bool = False
    preset: str | None = None  # the only preset that it applies to, if it is not for all
    not_for: tuple[str, ...] = ()  # presets that cannot run it


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that vqa needs to know about a model before it builds one."""

    name: str
    record_kinds: tuple[RecordKind, ...]  # that it can take: questions, dialogues or both
    features: tuple[Kind, ...]  # the kinds that it can read; the first names its default set
    config: type  # the class of its `model` settings
    presets: Mapping[str, Mapping[str, Any]]
    gpu_preset: str = "paper"  # the default preset on a GPU; on a CPU it is `small`
    choose_task_class: Callable[[Settings[Any]], "type[AnyTask]"]  # It imports that class.
    # The same for a run that reads stored frames, if that needs a task of its own.
    choose_frames_task_class: Callable[[Settings[Any]], "type[AnyTask]"] | None = None
    frames_only: Sequence[str] = ()  # the settings that have no effect in any other run
    rows: Sequence[AblationRow]
    default_table: int | None = None  # of the paper, for `vqa ablate`
    paper_metric: str | None = None  # what the rows' `paper` scores measure
    # Raises if these settings contradict one another.
    check: Callable[[Settings[Any]], None] = field(default=lambda _: None)
    # Names the settings that have no effect, given the others.
    unused: Callable[[Settings[Any]], Sequence[str]] = field(default=lambda _: ())
    parse_switch: str | None = None  # the `model` setting that makes it read dependency parses
    # For `vqa fetch`: the name of each pretrained file, and a function that downloads it.
    downloads: Callable[[Settings[Any]], Mapping[str, Callable[[], object]]] = field(
        default=lambda _: {}
    )
    # If set, `vqa fetch` downloads them only when it is given this setting, as they are large.
    fetched_only_with: str | None = None
    code: str | None = None  # the hash of a custom model's file

    def settings(self, preset: str | None, *overrides: Mapping[str, Any]) -> Settings[Any]:
        """The checked settings of a preset, or the defaults, with each override applied in turn."""
        if preset is not None and preset not in self.presets:
            raise VqaError(f"The preset is one of {', '.join(self.presets)}, not {preset}.")
        preset_values = self.presets[preset] if preset else {}
        merged = settings.merge_layers(self.config, self.name, preset_values, *overrides)
        self.check(merged)
        return merged

    def task_class(self, chosen: Settings[Any], kinds: Iterable[Kind]) -> "type[AnyTask]":
        """Import the task of a run that has these settings, and reads these kinds of features."""
        if self.choose_frames_task_class and "frames" in kinds:
            return self.choose_frames_task_class(chosen)
        return self.choose_task_class(chosen)

    def preset_version(self, preset: str) -> int:
        """The number of the preset's newest version."""
        return len(EARLIER_PRESETS.get((self.name, preset), [])) + 1

    def settings_at(
        self, preset: str, version: int, *overrides: Mapping[str, Any]
    ) -> Settings[Any]:
        """Return the settings that one version of a preset had, with each override applied."""
        if version >= self.preset_version(preset):
            return self.settings(preset, *overrides)
        earlier_versions = EARLIER_PRESETS[self.name, preset]
        preset_values = earlier_versions[version - 1]  # Versions count from 1.
        return self.settings(None, preset_values, *overrides)  # None: start from the defaults.

    def effective_changes(
        self, base: Settings[Any], chosen: Settings[Any], *, reads_frames: bool = True
    ) -> tuple[dict[str, Any], list[str]]:
        """The changed settings that affect this model, and a note if any others were changed."""
        changed = settings.changed_settings_between(base, chosen)
        ignored = [key for key in self.unused(chosen) if key in changed]
        notes = [f"{', '.join(ignored)}: no effect on {self.name}"] if ignored else []
        if not reads_frames and (for_frames := [key for key in self.frames_only if key in changed]):
            notes.append(f"{', '.join(for_frames)}: no effect without frames")
            ignored += for_frames
        return {key: value for key, value in changed.items() if key not in ignored}, notes

    def has_setting(self, key: str) -> bool:
        return settings.full_name(self.config, key) is not None

    def reads_parses(self, chosen: Settings[Any]) -> bool:
        return self.parse_switch is not None and bool(getattr(chosen.model, self.parse_switch))
