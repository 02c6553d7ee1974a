"""Finding a run's features, splits and priors in a store, which need not be the run's own."""

from collections.abc import Sequence
from contextlib import suppress

from vqa.common.console import warn
from vqa.common.errors import RecipeError, VqaError, list_first_few
from vqa.evaluate.loading import TrainedRun
from vqa.evaluate.priors import Priors
from vqa.media.reading_rules import rules_applied, rules_gained
from vqa.runtime.inputs import RunInputs
from vqa.stores.features import tables
from vqa.stores.features.store import Store, comparable_recipe, require_same_recipe
from vqa.train import splits
from vqa.workflows import parents


def stored_name(store: Store, run: TrainedRun, name: str, requested: Sequence[str]) -> str:
    """The name of the store's feature set that has the same recipe as the run's set `name`.

    `requested` is the user's `--features`: empty, or a stored set for each of the run's sets.
    """
    run_recipe = run.manifest.recipes[name]
    if requested:
        candidates = [_requested_set(store, run, name, requested)]
    else:
        # Every set is tried, beginning with the one of the same name.
        candidates = sorted(store.sets(), key=lambda candidate: candidate != name)
    for candidate in candidates:
        recipe = store.recipe(candidate) or {}
        # Only the recipe of imported features has the key "imported", with their set's name.
        if requested and "imported" in recipe and "imported" in run_recipe:
            # By naming the set, the user says that the two imports hold the same features.
            recipe["imported"] = run_recipe["imported"]
        if comparable_recipe(recipe) == comparable_recipe(run_recipe):
            return candidate

    # No set matches. If one is a likely choice, the error says how its recipe differs.
    remedy = "Give --videos to extract with the run's recipe, into another --store."
    if "imported" in run_recipe:
        remedy = "If they are the same features under another name, say so with --features."
    for candidate in candidates:
        # `manifest.features` gives the kind of each of the run's sets, such as grids.
        if requested or candidate == name or store.kind(candidate) == run.manifest.features[name]:
            owner = f"Against {run.folder.path}, {store.path}"
            require_same_recipe(candidate, run_recipe, store.recipe(candidate) or {}, owner, remedy)
    raise RecipeError(f"{store.path} has no {name}, which {run.folder.path} reads. {remedy}")


def _requested_set(store: Store, run: TrainedRun, name: str, requested: Sequence[str]) -> str:
    """The entry of `--features` that stands at the same position as the run's set `name`."""
    run_sets = list(run.manifest.features)
    if len(requested) != len(run_sets):
        raise VqaError(f"Give --features a set for each of: {', '.join(run_sets)}.")
    chosen = requested[run_sets.index(name)]
    store.kind(chosen)  # Refuses a set that the store lacks.
    return chosen


def training_splits(store: Store, run: TrainedRun, dataset: str) -> splits.Splits | None:
    """Rebuild the splits that the run trained with, or give None for another data set."""
    has_train_split = "train" in tables.splits(store, dataset)
    if not has_train_split or not parents.was_trained_on(run.manifest, store, dataset):
        return None
    stored = splits.as_stored(store, dataset, run.settings.data)
    return splits.apply_plan(stored, splits.plan_of_run(run.folder, stored))


def find_priors(run: TrainedRun, store: Store) -> Priors | None:
    """The run's commonest training answers.

    If it saved none, they are counted again from its training records, in this store or in the
    one that it was trained from. Returns None if those records cannot be found.
    """
    if run.folder.priors_file.name in run.manifest.files:
        return Priors(**run.folder.read(run.folder.priors_file))
    for path in (store.path, run.manifest.store):
        with suppress(VqaError):
            candidate = Store(path)
            for dataset in tables.datasets(candidate):
                if run_splits := training_splits(candidate, run, dataset):
                    return Priors.from_training_split(run_splits.by_split["train"])
    return None


def check_reading_rules(run: TrainedRun, inputs: RunInputs) -> None:
    """Check that the run's videos and the store's were decoded by the same rules.

    Later releases added rules for unusual videos, such as HDR ones. Raise if such a rule changed a
    video here and the run's features predate it. Warn if it is the store that predates a rule.
    """
    for name, stored_videos in inputs.stored_videos.items():
        run_recipe = run.manifest.recipes[name]
        store_recipe = inputs.store.recipe(inputs.sets[name]) or {}
        for rule in rules_gained(run_recipe, store_recipe):
            changed = [
                video
                for video, stored in stored_videos.items()
                if rule in rules_applied(stored.decoder)
            ]
            if changed:
                raise RecipeError(
                    f"{inputs.store.path} has {rule.videos} ({list_first_few(changed)}), and the "
                    f"{name} that {run.folder.path} learned from were read otherwise. Leave these "
                    "videos out, or train a new run on this store."
                )
        if rules := rules_gained(store_recipe, run_recipe):
            actions = " and ".join(rule.action for rule in rules)
            warn(
                f"Note: the feature set of {run.folder.path} {actions}, and that of "
                f"{inputs.store.path} is older and did not."
            )
