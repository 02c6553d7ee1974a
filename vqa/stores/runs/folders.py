"""The folders of runs and of their evaluations. Every file is read through its checksum."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from vqa.common.errors import VqaError
from vqa.common.files import json_digest, sha256, write_json
from vqa.stores import migrations
from vqa.stores.runs import json_files
from vqa.stores.runs.calibration import Calibration
from vqa.stores.runs.json_files import Json, damage_error
from vqa.stores.runs.manifests import (
    RUN_FORMAT,
    EvaluationManifest,
    Manifest,
    OutsideManifest,
    Results,
    Training,
)

_RELATIVE_FILE = re.compile(r"(?:\w[\w.-]*/)*\w[\w.-]*")


def write_with_checksum(path: Path, document: BaseModel) -> None:
    """Write the fields that were set in a document as JSON, atomically and with a checksum."""
    content = document.model_dump(mode="json", exclude_unset=True)
    write_json(path, content | {"checksum": json_digest(content)})


class ScoredFolder:
    """A folder of predictions and their scores: the part that runs and evaluations share."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.inputs_file = self.path / "inputs.json"
        self.calibration_file = self.path / "calibration.json"  # Only a run has one.
        self.progress_folder = self.path / "progress"
        self.results_file = self.path / "results.json"

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.json"

    def examples_file(self, split: str) -> Path:
        return self.path / "examples" / f"{split}.jsonl"

    @property
    def finished(self) -> bool:
        """Whether results.json exists. It is the last file to be written."""
        return self.results_file.is_file()

    def _name_within(self, path: Path) -> str:
        """Return a file's path relative to this folder, such as "examples/test.jsonl"."""
        return path.relative_to(self.path).as_posix()

    def hashes(self, paths: Iterable[Path]) -> dict[str, str]:
        """Compute the SHA-256 of each of these files, by its path relative to this folder."""
        return {self._name_within(path): sha256(path) for path in paths}

    def _stored_results(self) -> Json:
        """Return the JSON in results.json, checked against its checksum but not upgraded."""
        return json_files.read_verified(self.results_file)

    def results(self) -> Results:
        """Read and validate results.json."""
        return json_files.parse(self.results_file, Results, self._stored_results())

    def _recorded_hashes(self) -> dict[str, str]:
        """Return the SHA-256 that results.json records for each file, by its relative path."""
        return self._stored_results().get("files", {}) if self.finished else {}

    def checked(self, path: Path) -> Path:
        """Return `path`, after checking that the file exists and matches any recorded hash."""
        recorded_hash = self._recorded_hashes().get(self._name_within(path))
        if not path.is_file():
            raise damage_error(path, "it is missing")
        if recorded_hash and sha256(path) != recorded_hash:
            raise damage_error(path, "it fails its checksum")
        return path

    def read(self, path: Path) -> Json:
        """Read a JSON file of this folder, after checking it against its recorded hash."""
        return json_files.read_unverified(self.checked(path))

    def lines(self, path: Path) -> Iterator[Json]:
        """Yield each object of a JSON Lines file, after checking it against its recorded hash."""
        with self.checked(path).open("rb") as file:
            for line_number, line in enumerate(file, 1):
                try:
                    yield json.loads(line)
                except ValueError:
                    raise damage_error(path, f"line {line_number} is not valid JSON") from None


class EvaluationFolder(ScoredFolder):
    """The folder that one `vqa predict` writes."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.manifest_file = self.path / "evaluation.json"

    def manifest(self) -> EvaluationManifest:
        """Read evaluation.json, upgraded to the newest format."""
        content = json_files.read_verified(self.manifest_file)
        return json_files.parse(
            self.manifest_file, EvaluationManifest, content, migrations.upgrade_evaluation
        )

    def _recorded_hashes(self) -> dict[str, str]:
        """Return the SHA-256 that evaluation.json or results.json records for each file."""
        return self.manifest().files | super()._recorded_hashes()


class OutsideFolder(ScoredFolder):
    """The folder that `vqa score --save` writes: another model's predictions, and no weights."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.manifest_file = self.path / "run.json"

    def is_outside(self) -> bool:
        """Return whether the folder has a run.json that `vqa score --save` wrote."""
        if not self.manifest_file.is_file():
            return False
        return "outside" in json_files.read_unverified(self.manifest_file)

    def manifest(self) -> OutsideManifest:
        """Read and validate run.json."""
        content = json_files.read_verified(self.manifest_file)
        return json_files.parse(self.manifest_file, OutsideManifest, content)


class RunFolder(ScoredFolder):
    """The folder that `vqa train` or `vqa export` writes."""

    def __init__(self, path: Path | str, name: str | None = None) -> None:
        super().__init__(path)
        self.name = name or str(self.path)  # NAME@COMMIT if it came from the hub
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

    def _stored_manifest(self) -> Json:
        """Return the JSON in run.json, checked against its checksum but not upgraded.

        Raise VqaError if the folder is not a run of a format that this vqa can read.
        """
        if not self.manifest_file.is_file():
            raise VqaError(f"{self.path} is not a run. Name a folder that `vqa train` wrote.")
        stored = json_files.read_unverified(self.manifest_file)
        run_format = stored.get("vqa_run_version")
        if isinstance(run_format, int) and run_format > RUN_FORMAT:
            raise VqaError(
                f"{self.path} has run format {run_format}, and this vqa reads formats up to "
                f"{RUN_FORMAT}. Upgrade vqa."
            )
        if "outside" in stored:  # `vqa score --save` writes this key.
            raise VqaError(
                f"{self.path} holds another model's predictions, and no weights. Name another run."
            )
        required = migrations.run_files_have_checksums(run_format)
        return json_files.verify_checksum(self.manifest_file, stored, required=required)

    def manifest(self) -> Manifest:
        """Read run.json, upgraded to the newest format."""
        upgrade = partial(
            migrations.upgrade_manifest, read_vocabulary=lambda: self.read(self.vocabulary_file)
        )
        return json_files.parse(self.manifest_file, Manifest, self._stored_manifest(), upgrade)

    def _recorded_hashes(self) -> dict[str, str]:
        """Return the SHA-256 that run.json or results.json records for each file."""
        return self._stored_manifest().get("files", {}) | super()._recorded_hashes()

    def checked(self, path: Path) -> Path:
        """Check a file, and say so if it is one of those that an exported run leaves out."""
        is_answers_file = path.parent in (self.path / "examples", self.path / "predictions")
        if is_answers_file and not path.exists() and self.manifest().exported:
            raise VqaError(
                f"{self.path} is an exported run, which has scores but no answers. Leave it out, "
                "or get its answers with `vqa predict`."
            )
        return super().checked(path)

    def listed_files(self) -> list[Path]:
        """Return the files whose hashes the run records. Refuse any that lies outside it."""
        names = sorted(self._recorded_hashes())
        for name in names:
            if not _RELATIVE_FILE.fullmatch(name):
                raise damage_error(self.manifest_file, f"it lists {name!r:.80}")
        return [self.path / name for name in names]

    def vocabulary(self) -> Json:
        """Read vocabulary.json, upgraded to the newest format."""
        return migrations.upgrade_vocabulary(self.manifest().model, self.read(self.vocabulary_file))

    @property
    def trained(self) -> bool:
        """Whether training has ended, so that the weights are final."""
        if self.finished or self.training_file.is_file():
            return True
        return migrations.ended_without_training_file(path.name for path in self.path.glob("*"))

    def training(self) -> Training:
        """Read training.json. For an old run that has none, rebuild it from the training log."""
        if self.training_file.is_file():
            content = json_files.read_verified(self.training_file)
            return json_files.parse(self.training_file, Training, content)
        summary = self._stored_results().get("training") if self.finished else None
        rebuilt = migrations.training_from_log(self.lines(self.log_file), summary)
        if rebuilt is None:
            raise damage_error(self.log_file, "it holds no validation")
        return json_files.parse(self.log_file, Training, rebuilt)

    def calibration(self) -> Calibration | None:
        """Read calibration.json. Return None for a run whose confidences are not calibrated."""
        path = self.calibration_file
        if not path.exists() and path.name not in self._recorded_hashes():
            return None
        return json_files.parse(path, Calibration, json_files.read_verified(self.checked(path)))

    def _stored_results(self) -> Json:
        """Return the JSON in results.json, checked against its checksum if its format has one."""
        run_format = self._stored_manifest().get("vqa_run_version")
        required = migrations.run_files_have_checksums(run_format)
        return json_files.read_verified(self.results_file, checksum_required=required)

    def results(self) -> Results:
        """Read results.json, upgraded to the newest format. Raise if the run is not finished."""
        dataset = self.manifest().dataset
        if not self.finished:
            raise VqaError(f"{self.path} is not finished. Run its `vqa train` again to resume it.")
        upgrade = partial(
            migrations.upgrade_results,
            dataset=dataset,
            read_examples=lambda split: self.lines(self.examples_file(split)),
        )
        return json_files.parse(self.results_file, Results, self._stored_results(), upgrade)

    def evaluations(self) -> list[EvaluationFolder]:
        """Return the evaluations that `vqa predict` wrote inside this run, sorted by name."""
        manifest_files = sorted(self.evaluations_folder.glob("*/evaluation.json"))
        return [EvaluationFolder(path.parent) for path in manifest_files]


Folder = RunFolder | EvaluationFolder | OutsideFolder


def has_examples(folder: Folder) -> bool:
    """Return whether a folder has its examples and predictions, which an exported run lacks."""
    return not (isinstance(folder, RunFolder) and folder.manifest().exported)


def folder_at(path: Path) -> Folder | None:
    """Open `path` as a run, an evaluation or saved predictions. Return None if it is none."""
    if (path / "run.json").is_file():
        outside_folder = OutsideFolder(path)
        return outside_folder if outside_folder.is_outside() else RunFolder(path)
    if (path / "evaluation.json").is_file():
        return EvaluationFolder(path)
    return None


def folder_of_predictions(predictions: Path) -> Folder | None:
    """Return the run or evaluation that a predictions file belongs to, or None if there is none."""
    parent = predictions.absolute().parent
    if parent.name != "predictions" or predictions.suffix != ".json":
        return None
    return folder_at(parent.parent)


def find_runs(root: Path) -> list[Folder]:
    """Return `root` if it is a run or an evaluation, or else all of those in its subfolders.

    Feature stores are not searched, and a link is followed only if it points straight at a run.
    """
    if folder := folder_at(root):
        return [folder]
    if not root.is_dir():
        return []
    runs = []
    for subfolder in sorted(path for path in root.iterdir() if path.is_dir()):
        is_store = (subfolder / "zarr.json").exists()
        is_link_elsewhere = subfolder.is_symlink() and not (subfolder / "run.json").is_file()
        if not is_store and not is_link_elsewhere:
            runs += find_runs(subfolder)
    return runs
