"""A trained run, brought back with its model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.runtime.weights import load_weights
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Manifest
from vqa.tasks import table
from vqa.tasks.base import Context, Parser, Task
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import Settings, changes
from vqa.tasks.spec import Spec


@dataclass(frozen=True)
class Trained:
    """A run whose weights are final. They are read by `load`."""

    folder: RunFolder
    manifest: Manifest
    spec: Spec
    settings: Settings[Any]

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        model_file: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> "Trained":
        folder = RunFolder(os.fspath(path))
        manifest = folder.manifest()
        if not folder.trained:
            raise VqaError(f"{path} is not finished. Run its `vqa train` again to resume it.")
        spec = table.of_run(manifest, model_file)
        if spec.code != manifest.code:
            warn(f"Note: the code of {spec.name} has changed since {path} was trained.")
        own, chosen = (
            spec.settings(None, manifest.settings, more) for more in ({}, overrides or {})
        )
        changed = list(changes(own, chosen))
        if own.train.seed != chosen.train.seed:
            changed.append("train.seed")
        if fixed := [key for key in changed if not key.startswith("eval.")]:
            raise VqaError(
                f"{fixed[0]} was fixed by training. Only `eval` and `job` settings can be given "
                "here; for others, train with --init."
            )
        return cls(folder, manifest, spec, chosen)

    def load(self, parser: Parser | None, device: torch.device) -> tuple[Task, Any]:
        context = Context(
            self.settings,
            FeatureView.of_run(self.manifest),
            parser,
            device,
            self.manifest.parser_name,
        )
        task = self.spec.task(self.settings).restore(context, self.folder)
        model = task.build_model()
        load_weights(self.folder.weights_file, model)
        return task, model.to(device).eval()
