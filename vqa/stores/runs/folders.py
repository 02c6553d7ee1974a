"""The folders of a run and of its evaluations. Every file is read through its checksum."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vqa.common.errors import DamageError, VqaError
from vqa.common.files import digest, sha256, write_json
from vqa.stores.runs.manifests import (
    EvaluationManifest,
    Manifest,
    OutsideManifest,
    Results,
    Training,
)

FORMAT_VERSION = 3
Document = TypeVar("Document", bound=BaseModel)


def damaged(path: Path, fault: object) -> DamageError:
    return DamageError(str(fault), f"{path} is damaged ({fault}). Copy it again from its source.")


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise damaged(path, "it is missing") from None
    except (ValueError, TypeError) as error:
        raise damaged(path, error) from None


def _validated(path: Path, kind: type[Document], raw: dict[str, Any], *, sealed: bool) -> Document:
    try:
        document = kind.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if (sealed or "checksum" in raw) and raw.pop("checksum", None) != digest(raw):
        raise damaged(path, "it fails its checksum")
    return document


def write_sealed(path: Path, document: BaseModel) -> None:
    raw = document.model_dump(mode="json", exclude_unset=True)
    write_json(path, raw | {"checksum": digest(raw)})


class ScoredFolder:
    """What runs and evaluations both hold."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.inputs_file = self.path / "inputs.json"
        self.progress_folder = self.path / "progress"
        self.results_file = self.path / "results.json"  # Written last: the folder is finished.

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.json"

    def examples_file(self, split: str) -> Path:
        return self.path / "examples" / f"{split}.jsonl"

    @property
    def finished(self) -> bool:
        return self.results_file.is_file()

    def hashes(self, paths: Iterable[Path]) -> dict[str, str]:
        return {path.relative_to(self.path).as_posix(): sha256(path) for path in paths}

    def _results(self, *, sealed: bool) -> Results:
        return _validated(self.results_file, Results, _load(self.results_file), sealed=sealed)

    def results(self) -> Results:
        return self._results(sealed=True)

    def _listed(self) -> dict[str, str]:
        return self.results().files if self.finished else {}

    def checked(self, path: Path) -> Path:
        expected = self._listed().get(path.relative_to(self.path).as_posix())
        if not path.is_file():
            raise damaged(path, "it is missing")
        if expected and sha256(path) != expected:
            raise damaged(path, "it fails its checksum")
        return path

    def read(self, path: Path) -> dict[str, Any]:
        return _load(self.checked(path))

    def lines(self, path: Path) -> Iterator[dict[str, Any]]:
        with self.checked(path).open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    yield json.loads(line)
                except ValueError:
                    raise damaged(path, f"line {number} is not whole") from None


class EvaluationFolder(ScoredFolder):
    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.manifest_file = self.path / "evaluation.json"

    def manifest(self) -> EvaluationManifest:
        raw = _load(self.manifest_file)
        return _validated(self.manifest_file, EvaluationManifest, raw, sealed=True)

    def _listed(self) -> dict[str, str]:
        return self.manifest().files | super()._listed()


class OutsideFolder(ScoredFolder):
    """Another model's predictions, with their scores. It has no weights."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.manifest_file = self.path / "run.json"

    def is_outside(self) -> bool:
        return self.manifest_file.is_file() and "outside" in _load(self.manifest_file)

    def manifest(self) -> OutsideManifest:
        return _validated(
            self.manifest_file, OutsideManifest, _load(self.manifest_file), sealed=True
        )


class RunFolder(ScoredFolder):
    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.manifest_file = self.path / "run.json"
        self.settings_file = self.path / "settings.toml"
        self.vocabulary_file = self.path / "vocabulary.json"
        self.tokenizer_file = self.path / "tokenizer.json"
        self.priors_file = self.path / "priors.json"
        self.log_file = self.path / "metrics.jsonl"
        self.weights_file = self.path / "weights.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.training_file = self.path / "training.json"
        self.evaluations_folder = self.path / "evals"

    def manifest(self) -> Manifest:
        if not self.manifest_file.is_file():
            raise VqaError(f"{self.path} is not a run. Name a folder that `vqa train` wrote.")
        raw = _load(self.manifest_file)
        if isinstance(version := raw.get("vqa_run_version"), int) and version > FORMAT_VERSION:
            raise VqaError(
                f"{self.path} has run format {version}, and this vqa reads formats up to "
                f"{FORMAT_VERSION}. Upgrade vqa."
            )
        if "outside" in raw:
            raise VqaError(
                f"{self.path} holds another model's predictions, and no weights. Name another run."
            )
        return _validated(self.manifest_file, Manifest, raw, sealed=version != 1)

    def _listed(self) -> dict[str, str]:
        return self.manifest().files | super()._listed()

    def vocabulary(self) -> dict[str, Any]:
        return self.read(self.vocabulary_file)

    @property
    def trained(self) -> bool:
        """Whether the weights are final. Format 1 shows it only by having predicted."""
        if self.finished or self.training_file.is_file():
            return True
        predicted = self.weights_file.is_file() and (self.path / "predictions").is_dir()
        return predicted and not self.checkpoint_file.exists()

    def training(self) -> Training:
        if self.training_file.is_file():
            return _validated(self.training_file, Training, _load(self.training_file), sealed=True)
        stored = self.results().training if self.finished else None
        epochs = [line for line in self.lines(self.log_file) if "val_loss" in line]
        if not epochs:
            raise damaged(self.log_file, "it holds no validation")
        best = max(epochs, key=lambda line: (line.get("val_accuracy", 0), -line["val_loss"]))
        if stored:
            return stored.model_copy(update={"validation": validation_of(best)})
        return Training(
            steps=epochs[-1]["step"],
            epochs=epochs[-1]["epoch"],
            best_epoch=best["epoch"],
            validation=validation_of(best),
        )

    def results(self) -> Results:
        version = self.manifest().vqa_run_version
        if not self.finished:
            raise VqaError(f"{self.path} is not finished. Run its `vqa train` again to resume it.")
        return self._results(sealed=version != 1)

    def evaluations(self) -> list[EvaluationFolder]:
        found = sorted(self.evaluations_folder.glob("*/evaluation.json"))
        return [EvaluationFolder(path.parent) for path in found]


def validation_of(logged: dict[str, Any]) -> dict[str, float]:
    """The figure that chose the checkpoint, from a line of the log."""
    figures = {key[4:]: value for key, value in logged.items() if key.startswith("val_")}
    return {key: value for key, value in figures.items() if key != "loss"} or figures


Folder = RunFolder | EvaluationFolder | OutsideFolder


def folder_at(path: Path) -> Folder | None:
    if (path / "run.json").is_file():
        return OutsideFolder(path) if OutsideFolder(path).is_outside() else RunFolder(path)
    return EvaluationFolder(path) if (path / "evaluation.json").is_file() else None


def holder_of(predictions: Path) -> Folder | None:
    """The run or evaluation that wrote this file, if one did."""
    ours = predictions.absolute().parent.name == "predictions" and predictions.suffix == ".json"
    return folder_at(predictions.absolute().parents[1]) if ours else None


def find_runs(root: Path) -> list[Folder]:
    """`root` if it is a run or an evaluation, or else those beneath it."""
    if folder := folder_at(root):
        return [folder]
    inside = sorted(path for path in root.iterdir() if path.is_dir()) if root.is_dir() else []
    return [
        run
        for path in inside
        if not path.is_symlink() or (path / "run.json").is_file()
        if not (path / "zarr.json").exists()
        for run in find_runs(path)
    ]
