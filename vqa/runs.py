"""The layout of a run folder. Training writes it, and reports and `ask` read it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vqa.errors import VqaError

FORMAT_VERSION = 1


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise VqaError(f"{path} cannot be read ({error}). Copy the whole run again.") from None


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.manifest_file = self.path / "run.json"
        self.settings_file = self.path / "settings.toml"
        self.vocabulary_file = self.path / "vocabulary.json"
        self.tokenizer_file = self.path / "tokenizer.json"
        self.log_file = self.path / "metrics.jsonl"
        self.weights_file = self.path / "weights.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.results_file = self.path / "results.json"  # Written last: the run is finished.

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.json"

    def examples_file(self, split: str) -> Path:
        return self.path / "examples" / f"{split}.jsonl"

    @property
    def finished(self) -> bool:
        return self.results_file.is_file()

    def manifest(self) -> dict[str, Any]:
        if not self.manifest_file.is_file():
            raise VqaError(f"{self.path} is not a run. Name a folder that `vqa train` wrote.")
        manifest = _load(self.manifest_file)
        if (version := manifest.get("vqa_run_version")) != FORMAT_VERSION:
            raise VqaError(
                f"{self.path} has run format {version}, and this vqa reads format "
                f"{FORMAT_VERSION}. Upgrade vqa."
            )
        return manifest

    def vocabulary(self) -> dict[str, Any]:
        return _load(self.vocabulary_file)

    def results(self) -> dict[str, Any]:
        self.manifest()
        if not self.finished:
            raise VqaError(f"{self.path} is not finished. Run its `vqa train` again to resume it.")
        return _load(self.results_file)

    def lines(self, path: Path) -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            yield from map(json.loads, file)


def find_runs(root: Path) -> list[RunFolder]:
    """`root` if it is a run, or else the runs beneath it."""
    if (root / "run.json").is_file():
        return [RunFolder(root)]
    inside = sorted(path for path in root.iterdir() if path.is_dir()) if root.is_dir() else []
    return [
        run
        for path in inside
        if not path.is_symlink() or (path / "run.json").is_file()
        if not (path / "zarr.json").exists()
        for run in find_runs(path)
    ]
