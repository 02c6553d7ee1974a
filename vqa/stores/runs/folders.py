"""The folders of a run and of its evaluations. Every file is read through its checksum."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vqa.common.errors import DamageError, VqaError
from vqa.common.files import digest, sha256, write_json
from vqa.stores import migrations
from vqa.stores.runs.manifests import (
    RUN_FORMAT,
    EvaluationManifest,
    Manifest,
    OutsideManifest,
    Results,
    Training,
)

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


def _verified(path: Path, raw: dict[str, Any], *, checksum_required: bool = True) -> dict[str, Any]:
    """Check the content of a JSON file against its checksum, and return it without that key."""
    content = {key: value for key, value in raw.items() if key != "checksum"}
    if (checksum_required or "checksum" in raw) and raw.get("checksum") != digest(content):
        raise damaged(path, "it fails its checksum")
    return content


def _validated(
    path: Path,
    kind: type[Document],
    content: dict[str, Any],
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Document:
    try:
        return kind.model_validate(upgrade(content))
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (KeyError, TypeError, AttributeError) as error:  # An old file has no checksum to fail.
        raise damaged(path, f"{error} is missing or wrong") from None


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

    def _stored_results(self) -> dict[str, Any]:
        return _verified(self.results_file, _load(self.results_file))

    def results(self) -> Results:
        return _validated(self.results_file, Results, self._stored_results())

    def _listed(self) -> dict[str, str]:
        return self._stored_results().get("files", {}) if self.finished else {}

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
        content = _verified(self.manifest_file, _load(self.manifest_file))
        return _validated(
            self.manifest_file, EvaluationManifest, content, migrations.upgrade_evaluation
        )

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
        content = _verified(self.manifest_file, _load(self.manifest_file))
        return _validated(self.manifest_file, OutsideManifest, content)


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

    def _stored_manifest(self) -> dict[str, Any]:
        if not self.manifest_file.is_file():
            raise VqaError(f"{self.path} is not a run. Name a folder that `vqa train` wrote.")
        raw = _load(self.manifest_file)
        if isinstance(version := raw.get("vqa_run_version"), int) and version > RUN_FORMAT:
            raise VqaError(
                f"{self.path} has run format {version}, and this vqa reads formats up to "
                f"{RUN_FORMAT}. Upgrade vqa."
            )
        if "outside" in raw:
            raise VqaError(
                f"{self.path} holds another model's predictions, and no weights. Name another run."
            )
        required = migrations.run_files_have_checksums(version)
        return _verified(self.manifest_file, raw, checksum_required=required)

    def manifest(self) -> Manifest:
        def upgrade(content: dict[str, Any]) -> dict[str, Any]:
            return migrations.upgrade_manifest(content, lambda: self.read(self.vocabulary_file))

        return _validated(self.manifest_file, Manifest, self._stored_manifest(), upgrade)

    def _listed(self) -> dict[str, str]:
        return self._stored_manifest().get("files", {}) | super()._listed()

    def vocabulary(self) -> dict[str, Any]:
        return migrations.upgrade_vocabulary(self.manifest().model, self.read(self.vocabulary_file))

    @property
    def trained(self) -> bool:
        """Whether the weights are final."""
        if self.finished or self.training_file.is_file():
            return True
        return migrations.ended_without_training_file(path.name for path in self.path.glob("*"))

    def training(self) -> Training:
        if self.training_file.is_file():
            content = _verified(self.training_file, _load(self.training_file))
            return _validated(self.training_file, Training, content)
        summary = self._stored_results().get("training") if self.finished else None
        rebuilt = migrations.training_from_log(self.lines(self.log_file), summary)
        if rebuilt is None:
            raise damaged(self.log_file, "it holds no validation")
        return _validated(self.log_file, Training, rebuilt)

    def _stored_results(self) -> dict[str, Any]:
        run_format = self._stored_manifest().get("vqa_run_version")
        required = migrations.run_files_have_checksums(run_format)
        return _verified(self.results_file, _load(self.results_file), checksum_required=required)

    def results(self) -> Results:
        dataset = self.manifest().dataset
        if not self.finished:
            raise VqaError(f"{self.path} is not finished. Run its `vqa train` again to resume it.")

        def upgrade(content: dict[str, Any]) -> dict[str, Any]:
            return migrations.upgrade_results(
                content, dataset, lambda split: self.lines(self.examples_file(split))
            )

        return _validated(self.results_file, Results, self._stored_results(), upgrade)

    def evaluations(self) -> list[EvaluationFolder]:
        found = sorted(self.evaluations_folder.glob("*/evaluation.json"))
        return [EvaluationFolder(path.parent) for path in found]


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
