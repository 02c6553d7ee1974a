"""Deciding whether a run's folder holds the run that is being asked for, so that it can resume."""

from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, describe_differences, list_first_few
from vqa.runtime.inputs import RunInputs
from vqa.stores.features.stamps import describe_feature_changes
from vqa.stores.features.store import comparable_recipe
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import INPUTS_UNKNOWN_NOTE, Manifest
from vqa.tasks import table
from vqa.tasks.settings import validate
from vqa.tasks.spec import ModelSpec
from vqa.tasks.trains_backbone import BACKBONE_FILE


def has_progress(folder: RunFolder) -> bool:
    """Whether the folder holds training that would be lost by starting again."""
    return folder.trained or folder.checkpoint_file.exists()


def holds_foreign_files(path: Path, early_files: set[Path]) -> bool:
    """Whether a path without a manifest holds anything that vqa must not write over.

    A job that was killed before it wrote its manifest leaves a lock and some of `early_files`.
    """
    if path.is_file():
        return True
    left_by_a_job = early_files if (path / ".lock").exists() else set()
    # The pattern skips hidden files, such as the lock.
    return bool(set(path.glob("[!.]*")) - left_by_a_job)


def _identity(spec: ModelSpec, manifest: Manifest, *, finished: bool) -> dict[str, Any]:
    """All that must be equal for two manifests to describe the same run."""
    may_differ: dict[str, Any] = {"job": True, "train": {"accumulate"}}
    if not finished:
        may_differ["eval"] = True  # Nothing has been scored with these settings yet.
    # Validating fills in the defaults of settings that are newer than the run.
    settings = validate(spec.config, manifest.settings)
    return {
        "dataset": manifest.dataset,
        "blind": manifest.blind,
        **settings.model_dump(mode="json", exclude=may_differ),
        "features": ",".join(manifest.features),
        "recipe": {name: comparable_recipe(recipe) for name, recipe in manifest.recipes.items()},
        "parent's weights": manifest.parent.weights_sha256[:12] if manifest.parent else None,
        "training data": manifest.data,
        "training records": manifest.training_records,
    }


def _feature_differences(
    folder: RunFolder, stored: Manifest, requested: Manifest, inputs: RunInputs
) -> list[str]:
    """How the features in the store differ from those that the run has read.

    It compares stamps: values that change whenever a video's features do. Test videos count only
    once the run is finished.
    """
    if not stored.inputs:  # The run did not record them.
        return []
    stored_stamps = folder.read(folder.inputs_file)["stamps"]
    stamps = inputs.stamps(inputs.by_split) if folder.finished else inputs.training_stamps()
    if changed := describe_feature_changes(stored_stamps, stamps):
        return changed
    # `inputs` is a digest of the training features, and `scored` has the test files' fingerprints.
    if stored.inputs != requested.inputs:
        return ["its questions now name other videos"]
    if folder.finished and stored.scored == requested.scored and stored_stamps != stamps:
        return ["other test videos are missing now (`vqa predict` scores it on these)"]
    return []


def _differences(
    folder: RunFolder, spec: ModelSpec, requested: Manifest, inputs: RunInputs
) -> list[str]:
    """How the folder's run differs from the requested one. Only the first kind found is listed."""
    stored = folder.manifest()
    if stored.model != requested.model:
        return [f"it is {stored.model}"]
    if not table.has_same_code(spec, stored):
        return [f"the code of {spec.name} has changed"]
    stored_identity = _identity(spec, stored, finished=folder.finished)
    requested_identity = _identity(spec, requested, finished=folder.finished)
    if changed := describe_differences(stored_identity, requested_identity):
        return changed
    if changed := _feature_differences(folder, stored, requested, inputs):
        return changed
    if folder.finished and stored.scored != requested.scored:
        return ["it was scored on other test files (`vqa predict` scores it on these)"]
    return []


def find_run_to_resume(
    folder: RunFolder, spec: ModelSpec, requested: Manifest, inputs: RunInputs
) -> Manifest | None:
    """The folder's manifest if it holds progress on the requested run, or None to start afresh.

    Raises if the folder holds another run, or files that are not a run's.
    """
    if not folder.manifest_file.exists():
        early_files = {
            folder.vocabulary_file,
            folder.tokenizer_file,
            folder.priors_file,
            folder.inputs_file,
            folder.settings_file,
            folder.path / BACKBONE_FILE,
        }
        if holds_foreign_files(folder.path, early_files):
            raise VqaError(f"{folder.path} exists and is not a run. Choose another --run.")
        return None
    stored = folder.manifest()
    if not has_progress(folder):
        return None
    if changed := _differences(folder, spec, requested, inputs):
        state = "a finished" if folder.finished else "an unfinished"
        raise VqaError(
            f"{folder.path} holds {state} run that differs: {list_first_few(changed)}. Choose "
            "another --run, or repeat its settings and data."
        )
    if stored.inputs_unknown:
        warn(f"Note on {folder.path}: {INPUTS_UNKNOWN_NOTE}.")
    return stored
