"""What one `vqa train` asks for, and the settings that follow from it."""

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
from vqa.tasks.spec import Spec
from vqa.train.splits import choose_dataset
from vqa.workflows import parents


def default_preset(spec: Spec, device: str | None) -> str:
    if len(spec.presets) == 1:
        return next(iter(spec.presets))
    return "paper" if choose_device(device) == "cuda" else "small"


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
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
    hide_test: bool = False  # Its scores are kept, and not printed.

    def __post_init__(self) -> None:
        if self.init and self.run and self.run.resolve() == self.init.resolve():
            raise VqaError("--init leaves its run as it is. Give --run another folder.")

    @cached_property
    def spec(self) -> Spec:
        return table.find(self.model)

    @cached_property
    def parent(self) -> RunFolder | None:
        return parents.open_parent(self.init, self.spec.name) if self.init else None

    def chosen_preset(self) -> str:
        if self.preset and len(self.spec.presets) > 1:
            return self.preset
        if self.parent:
            return self.parent.manifest().preset
        return default_preset(self.spec, self.device)

    @cached_property
    def preset_version(self) -> int:
        """A run that has begun keeps its version of the preset, and a child takes its parent's."""
        folder, preset = self.folder(), self.chosen_preset()
        if folder.manifest_file.is_file() and (folder.trained or folder.checkpoint_file.exists()):
            manifest = folder.manifest()
            if (manifest.model, manifest.preset) == (self.spec.name, preset):
                return manifest.preset_version
        if self.parent and self.parent.manifest().preset == preset:
            return self.parent.manifest().preset_version
        return self.spec.preset_version(preset)

    def settings(self) -> Settings[Any]:
        preset, inherited = self.chosen_preset(), {}
        if self.parent and self.parent.manifest().preset == preset:
            store, theirs = Store(self.store), self.parent.manifest().dataset
            dataset = choose_dataset(store, self.spec.records, self.dataset, theirs)
            inherited = parents.inherited_settings(self.parent, store, dataset)
        from_file = read_toml(self.config) if self.config else {}
        chosen = self.spec.settings_at(
            preset, self.preset_version, inherited, from_file, self.overrides
        )
        if chosen.job.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise VqaError("job.tensorboard needs TensorBoard. Run `pip install tensorboard`.")
        return chosen

    def _seed(self) -> int:
        """It names the run's folder, and so is needed before the other settings are known."""
        layers = read_toml(self.config) if self.config else {}, self.overrides
        seeds = [
            {key: value}
            for layer in layers
            for key, value in flatten(layer).items()
            if full_name(self.spec.config, key) == "train.seed"
        ]
        return self.spec.settings(self.chosen_preset(), *seeds).train.seed

    def folder(self) -> RunFolder:
        if self.run is not None:
            return RunFolder(self.run)
        seed = self._seed()
        name = f"{self.init.resolve().name}-tuned" if self.init else self.spec.name
        parts = [name, *(self.features if self._names_features() else ())]
        if self.preset == "best" and not self.init:
            parts.append("best")
        if self.blind:
            parts.append("blind")
        if seed:
            parts.append(f"seed{seed}")
        return RunFolder(Path("runs", "-".join(parts)))

    def _names_features(self) -> bool:
        return not self.blind and list(self.features) != [self.spec.features[0]]
