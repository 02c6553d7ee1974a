"""What one `vqa train` asks for, and the preset, settings and folder that follow from it."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.common.hardware import choose_device
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import table
from vqa.tasks.settings import Settings, flatten, full_name, read_toml
from vqa.tasks.spec import ModelSpec
from vqa.train import splits
from vqa.workflows import parents, resuming


def default_preset(spec: ModelSpec, device: str | None) -> str:
    """The model's only preset; or else its preset for a GPU, or `small` on a CPU."""
    if len(spec.presets) == 1:
        return next(iter(spec.presets))
    return spec.gpu_preset if choose_device(device) == "cuda" else "small"


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The arguments of `vqa train`."""

    model: str
    store: Path
    dataset: str | None = None
    features: Sequence[str] = ()
    run: Path | None = None
    init: Path | None = None
    preset: str | None = None
    config: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None
    devices: int = 1
    nodes: int = 1
    blind: bool = False
    allow_missing: bool = False
    split: str | None = None  # the one to score, for a model that needs no training
    hide_test: bool = False  # If set, the test's scores are saved but not printed.

    def __post_init__(self) -> None:
        if self.init and self.run and self.run.resolve() == self.init.resolve():
            raise VqaError("--init leaves its run as it is. Give --run another folder.")

    @cached_property
    def spec(self) -> ModelSpec:
        return table.find(self.model)

    @cached_property
    def parent(self) -> RunFolder | None:
        """The run that `--init` names."""
        return parents.open_parent(self.init, self.spec.name) if self.init else None

    def choose_dataset(self, store: Store) -> str:
        """The data set that `--dataset` names; or else the parent's; or else the only one."""
        parent_dataset = self.parent.manifest().dataset if self.parent else None
        return splits.choose_dataset(store, self.spec.record_kinds, self.dataset, parent_dataset)

    def chosen_preset(self) -> str:
        """The preset that `--preset` names; or else the parent's; or else the default."""
        if self.preset and len(self.spec.presets) > 1:
            return self.preset
        if self.parent:
            return self.parent.manifest().preset
        return default_preset(self.spec, self.device)

    @cached_property
    def preset_version(self) -> int:
        """The version of the preset to use.

        A run that has begun keeps its version, and a run with `--init` takes its parent's. Any
        other gets the newest.
        """
        folder = self.folder()
        preset = self.chosen_preset()
        if folder.manifest_file.is_file() and resuming.has_progress(folder):
            manifest = folder.manifest()
            if manifest.model == self.spec.name and manifest.preset == preset:
                return manifest.preset_version
        if self.parent and self.parent.manifest().preset == preset:
            return self.parent.manifest().preset_version
        return self.spec.preset_version(preset)

    def _user_settings(self) -> list[Mapping[str, Any]]:
        """The settings from `--config`, and then those from `--set`, which override them."""
        return [read_toml(self.config) if self.config else {}, self.overrides]

    def settings(self) -> Settings[Any]:
        """Combine the preset's settings, the `--init` run's and the user's. Later ones win."""
        preset = self.chosen_preset()
        inherited = {}
        if self.parent and self.parent.manifest().preset == preset:
            store = Store(self.store)
            inherited = parents.inherited_settings(self.parent, store, self.choose_dataset(store))
        settings = self.spec.settings_at(
            preset, self.preset_version, inherited, *self._user_settings()
        )
        if settings.job.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise VqaError("job.tensorboard needs TensorBoard. Run `pip install tensorboard`.")
        return settings

    def _seed(self) -> int:
        """Read only the seed from the user's settings, or else from the preset.

        The full settings depend on the run's folder, whose name needs the seed first.
        """
        seed_settings = [
            {key: value}
            for layer in self._user_settings()
            for key, value in flatten(layer).items()
            if full_name(self.spec.config, key) == "train.seed"
        ]
        return self.spec.settings(self.chosen_preset(), *seed_settings).train.seed

    def folder(self) -> RunFolder:
        """The folder that `--run` names, or else one such as runs/dsr-siglip-best-seed1."""
        if self.run is not None:
            return RunFolder(self.run)
        words = [f"{self.init.resolve().name}-tuned" if self.init else self.spec.name]
        default_features = [self.spec.features[0]]
        if not self.blind and list(self.features) != default_features:
            words += self.features
        if self.preset == "best" and not self.init:
            words.append("best")
        if self.blind:
            words.append("blind")
        if seed := self._seed():
            words.append(f"seed{seed}")
        return RunFolder(Path("runs", "-".join(words)))
