"""`vqa store remove`: finds the runs that need a feature set, and deletes the set."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.stores.features import claims, ledger
from vqa.stores.features.store import Store, comparable_recipe
from vqa.stores.runs.folders import EvaluationFolder, RunFolder, folder_at
from vqa.stores.runs.manifests import Manifest


def require_removable(store: Store, feature: str) -> None:
    """Raise VqaError unless `feature` is a set of the store, and no job is writing to the store.

    A set that only the ledger still knows counts, so that a removal that was killed can finish.
    """
    is_half_removed = not store.node(feature).exists() and ledger.mentions_set(store, feature)
    if feature not in store.sets() and not is_half_removed:
        available = ", ".join(store.sets()) or "none"
        raise VqaError(f"{store.path} has no feature set {feature}. It has: {available}.")
    if claims.has_live_claims(store):
        raise VqaError(
            f"An extraction is writing to {store.path}. Remove {feature} once it has ended."
        )


def remove_set(store: Store, feature: str) -> None:
    """Delete a feature set in one rename, and then what the ledger says of it."""
    require_removable(store, feature)
    claims.sweep(store)  # This deletes what killed jobs left behind.
    # The set goes first: without their failures, its stale videos would pass for usable.
    store.remove(store.node(feature))
    ledger.forget_set(store, feature)


def _find_run_paths(store: Store, more_folders: Iterable[Path]) -> list[Path]:
    """Return the runs and evaluations in these folders, or near the current folder or the store.

    Near a folder means anywhere in its runs/, or up to two levels below it. To search all of it
    could take hours, as it may be a home folder or hold the frames of a data set.
    """
    searches = [(folder, "**") for folder in more_folders]
    for folder in (Path(), store.path.parent):
        searches += [(folder / "runs", "**"), (folder, "."), (folder, "*"), (folder, "*/*")]
    path_by_real_path: dict[Path, Path] = {}
    for folder, levels in searches:
        for name in ("run.json", "evaluation.json", "evals/*/evaluation.json"):
            for manifest_file in sorted(folder.glob(f"{levels}/{name}")):
                path_by_real_path.setdefault(manifest_file.parent.resolve(), manifest_file.parent)
    return list(path_by_real_path.values())


def _reads_set(manifest: Manifest, store: Store, feature: str) -> bool:
    """Return whether a run reads features with this set's recipe, under any name."""
    recipe = store.usable_recipe(feature)
    if recipe is None:
        return feature in manifest.features
    run_recipes = [comparable_recipe(manifest.recipes[name]) for name in manifest.features]
    return comparable_recipe(recipe) in run_recipes


def _needs_set(path: Path, store: Store, feature: str) -> bool:
    """Return whether a run or an evaluation reads this set, from this store.

    If the store that it recorded is gone, it may be this one under a new path.
    """
    folder = folder_at(path)
    if not isinstance(folder, RunFolder | EvaluationFolder):  # Saved predictions read no features.
        return False
    document = folder.manifest()
    manifest = document if isinstance(document, Manifest) else document.manifest
    its_store = Path(document.store)
    is_this_store = not its_store.exists() or its_store.samefile(store.path)
    return is_this_store and _reads_set(manifest, store, feature)


def find_runs_that_need(store: Store, feature: str, more_folders: Sequence[Path]) -> list[Path]:
    """Return the runs and evaluations that read a set. One that is unreadable gets a warning."""
    paths = []
    for path in _find_run_paths(store, more_folders):
        try:
            if _needs_set(path, store, feature):
                paths.append(path)
        except (VqaError, OSError) as error:
            warn(f"Whether {path} needs {feature} is unknown: {error}")
    return paths
