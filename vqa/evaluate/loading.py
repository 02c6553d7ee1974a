"""Opening a trained run, and loading its model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from vqa.common.errors import VqaError
from vqa.evaluate.run_sources import find_run
from vqa.runtime.weights import load_weights
from vqa.stores.runs.calibration import Calibration
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Manifest
from vqa.tasks import table
from vqa.tasks.base import AnyTask, Parser, TaskContext
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import Settings, changed_settings_between
from vqa.tasks.spec import ModelSpec


def _require_same_training_settings(trained: Settings[Any], requested: Settings[Any]) -> None:
    """Refuse a change to any setting that decided the weights."""
    fixed = [
        key
        for key in changed_settings_between(trained, requested)
        if not key.startswith(("eval.", "data.shared_videos"))
    ]
    # `changed_settings_between` ignores the seed.
    if trained.train.seed != requested.train.seed:
        fixed.append("train.seed")
    if fixed:
        raise VqaError(
            f"{fixed[0]} was fixed by training. Only `eval` and `job` settings can be given here; "
            "to change others, train a new run with --init."
        )


@dataclass(frozen=True)
class TrainedRun:
    """A run whose weights are final. They are not read until `load` is called."""

    folder: RunFolder
    manifest: Manifest
    spec: ModelSpec
    settings: Settings[Any]
    text_model: str | None = None  # where its question encoder or language model is now

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        model_file: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        text_model: str | os.PathLike[str] | None = None,
    ) -> "TrainedRun":
        """Open a trained run, by its folder or hub name, without loading its weights.

        `model_file` is the Python file of a custom model, `overrides` are from `--set`, and
        `text_model` is where the run's pretrained text model is now, if it has moved.
        """
        folder = find_run(path)
        manifest = folder.manifest()
        if not folder.trained:
            raise VqaError(f"{path} is not finished. Run its `vqa train` again to resume it.")
        spec = table.find_for_run(manifest, model_file)
        settings = spec.settings(None, manifest.settings, overrides or {})
        _require_same_training_settings(spec.settings(None, manifest.settings), settings)
        return cls(folder, manifest, spec, settings, os.fspath(text_model) if text_model else None)

    def calibration_for(self, records: str) -> Calibration | None:
        """The run's calibration, if it has one for this kind of record."""
        calibration = self.folder.calibration()
        return calibration if calibration and calibration.records == records else None

    def load(self, parser: Parser | None, device: torch.device) -> tuple[AnyTask, nn.Module]:
        """The run's task, and its model on the device, ready to predict."""
        context = TaskContext(
            settings=self.settings,
            view=FeatureView.of_run(self.manifest),
            parser=parser,
            device=device,
            parser_name=self.manifest.parser_name,
            text_model=self.text_model,
        )
        task_class = self.spec.task_class(self.settings, self.manifest.features.values())
        task = task_class.restore(context, self.folder)
        model = task.build_model()
        load_weights(self.folder.weights_file, task, model)
        return task, model.to(device).eval()
