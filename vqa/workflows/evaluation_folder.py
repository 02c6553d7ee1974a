"""Choosing the folder of a `vqa predict`, so that no earlier evaluation is written over."""

import os
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, describe_differences, list_first_few
from vqa.common.files import json_digest
from vqa.runtime.inputs import RunInputs
from vqa.stores.features.stamps import describe_feature_changes
from vqa.stores.runs.folders import EvaluationFolder, RunFolder
from vqa.stores.runs.manifests import EvaluationManifest
from vqa.workflows.resuming import holds_foreign_files


def _identity(manifest: EvaluationManifest) -> dict[str, Any]:
    """All that must be equal for two evaluations to be the same, apart from their data."""
    identity = {
        "weights": manifest.weights_sha256[:12],
        "code": manifest.code[:12] if manifest.code else None,
        "dataset": manifest.dataset,
        "eval": manifest.eval,
        "splits": ",".join(manifest.scored),
    }
    return identity | ({"evidence": manifest.evidence} if manifest.evidence else {})


def evaluation_differences(
    folder: EvaluationFolder, requested: EvaluationManifest, inputs: RunInputs
) -> list[str]:
    """List how the folder's evaluation differs from the requested one. A new folder gives []."""
    if not folder.manifest_file.exists():
        if holds_foreign_files(folder.path, {folder.inputs_file}):
            raise VqaError(f"{folder.path} exists and is not an evaluation. Choose another --out.")
        return []
    stored = folder.manifest()
    if changed := describe_differences(_identity(stored), _identity(requested)):
        return changed
    if stored.scored != requested.scored:  # the fingerprints of the splits' files
        return ["it was made on other records"]
    if stored.inputs != requested.inputs:  # a digest of all the features that are read
        # A video's "stamp" identifies the version of its features, so it shows which changed.
        stored_stamps = folder.read(folder.inputs_file)["stamps"]
        current_stamps = inputs.stamps(inputs.by_split)
        changed = describe_feature_changes(stored_stamps, current_stamps)
        return changed or ["it had other videos"]
    return []


def _default_parent(run: RunFolder) -> Path:
    """The folder for a run's evaluations. An exported run must stay free of examples and paths."""
    if not run.manifest().exported:
        return run.evaluations_folder
    name = Path(os.path.abspath(run.name.partition("@")[0])).name
    return Path("runs", f"{name}-evals")


def choose_evaluation_folder(
    run: RunFolder,
    requested: EvaluationManifest,
    inputs: RunInputs,
    out: Path | None,
    *,
    named: bool,
) -> EvaluationFolder:
    """Choose the folder for a `vqa predict`: `out`, or else a named one that belongs to the run.

    If that folder holds a different evaluation, raise if the user chose it (`named` means that
    `--name` was given). Otherwise add a suffix to `requested.name`, and use that folder.
    """
    folder = EvaluationFolder(out or _default_parent(run) / requested.name)
    changed = evaluation_differences(folder, requested, inputs)
    if not changed:
        return folder
    if out or named:
        raise VqaError(
            f"{folder.path} holds an evaluation that differs: {list_first_few(changed)}. Choose "
            f"another {'--out' if out else '--name'}."
        )
    warn(f"Note: {folder.path} differs ({list_first_few(changed)}), and is left as it is.")
    suffix = json_digest([_identity(requested), requested.scored, requested.inputs])[:6]
    requested.name += f"-{suffix}"
    return EvaluationFolder(_default_parent(run) / requested.name)
