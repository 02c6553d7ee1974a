"""Whether what a run's folder holds is the run that is being asked for."""

from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, differences, some
from vqa.runtime.inputs import Inputs
from vqa.stores.features.stamps import changes
from vqa.stores.features.store import identity
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import INPUTS_UNKNOWN_NOTE, Manifest
from vqa.tasks.settings import validate
from vqa.tasks.spec import Spec


def _deciding(spec: Spec, manifest: Manifest, *, finished: bool) -> dict[str, Any]:
    """What makes two runs the same run. Settings newer than a run take their defaults."""
    free: dict[str, Any] = {"job": True, "train": {"accumulate"}} | (
        {} if finished else {"eval": True}
    )
    return {
        "dataset": manifest.dataset,
        "blind": manifest.blind,
        **validate(spec.config, manifest.settings).model_dump(mode="json", exclude=free),
        "features": ",".join(manifest.features),
        "recipe": {name: identity(recipe) for name, recipe in manifest.recipes.items()},
        "parent's weights": manifest.parent and manifest.parent.weights_sha256[:12],
        "training data": manifest.data,
    }


def _changed(folder: RunFolder, spec: Spec, now: Manifest, inputs: Inputs) -> list[str]:
    was, finished = folder.manifest(), folder.finished
    if was.model != now.model:
        return [f"it is {was.model}"]
    then, asked = (_deciding(spec, one, finished=finished) for one in (was, now))
    changed = differences(then, asked)
    if not changed and was.inputs:
        read = inputs.stamps(inputs.parts if finished else ["train", "val"])
        changed = changes(kept := folder.read(folder.inputs_file)["stamps"], read)
        if not changed and was.inputs != now.inputs:
            changed = ["its questions now name other videos"]
        if not changed and finished and was.scored == now.scored and kept != read:
            changed = ["other test videos are missing now (`vqa predict` scores it on these)"]
    if not changed and finished and was.scored != now.scored:
        changed = ["it was scored on other test files (`vqa predict` scores it on these)"]
    return changed


def earlier(folder: RunFolder, spec: Spec, now: Manifest, inputs: Inputs) -> Manifest | None:
    """The manifest of the same run, if the folder holds any of its work. Refuses another run."""
    if not folder.manifest_file.exists():
        begun = (
            folder.vocabulary_file,
            folder.tokenizer_file,
            folder.priors_file,
            folder.inputs_file,
        )
        ours = {*begun, folder.settings_file} if (folder.path / ".lock").exists() else set()
        if folder.path.is_file() or set(folder.path.glob("[!.]*")) - ours:
            raise VqaError(f"{folder.path} exists and is not a run. Choose another --run.")
        return None
    was = folder.manifest()
    if not (folder.trained or folder.checkpoint_file.exists()):
        return None  # There is nothing to lose.
    if changed := _changed(folder, spec, now, inputs):
        state = "a finished" if folder.finished else "an unfinished"
        raise VqaError(
            f"{folder.path} holds {state} run that differs: {some(changed)}. Choose another "
            "--run, or repeat its settings and data."
        )
    if was.inputs_unknown:
        warn(f"Note on {folder.path}: {INPUTS_UNKNOWN_NOTE}.")
    if was.code != now.code:
        warn(f"Note: the code of {spec.name} has changed since {folder.path} began.")
    return was
