"""Finding a run's features and priors in a store that need not be its own."""

from collections.abc import Sequence
from contextlib import suppress

from vqa.common.console import warn
from vqa.common.errors import RecipeError, VqaError, some
from vqa.evaluate.loading import Trained
from vqa.evaluate.priors import Priors
from vqa.runtime.inputs import Inputs
from vqa.stores.features import tables
from vqa.stores.features.store import Store, identity, require_same_recipe
from vqa.train import splits
from vqa.workflows import parents


def stored_name(store: Store, run: Trained, name: str, asked: Sequence[str]) -> str:
    """The store's set that was made as the run's set `name` was, whatever it is called."""
    pinned, held = run.manifest.recipes[name], store.sets()
    if asked:
        if len(asked) != len(run.manifest.features):
            raise VqaError(
                f"Give --features a set for each of: {', '.join(run.manifest.features)}."
            )
        candidates = [asked[list(run.manifest.features).index(name)]]
        store.kind(candidates[0])  # Refuses a set that the store lacks.
    else:
        candidates = sorted(held, key=lambda one: one != name)
    for candidate in candidates:
        recipe = store.recipe(candidate) or {}
        if asked and "imported" in recipe and "imported" in pinned:
            recipe["imported"] = pinned["imported"]  # The user vouches that they are the same.
        if identity(recipe) == identity(pinned):
            return candidate
    remedy = "Give --videos to extract with the run's recipe, into another --store."
    if "imported" in pinned:
        remedy = "If they are the same features under another name, say so with --features."
    for candidate in candidates:
        if candidate == name or asked or store.kind(candidate) == run.manifest.features[name]:
            now = store.recipe(candidate) or {}
            require_same_recipe(
                candidate, pinned, now, f"Against {run.folder.path}, {store.path}", remedy
            )
    raise RecipeError(f"{store.path} has no {name}, which {run.folder.path} reads. {remedy}")


def own_splits(store: Store, run: Trained, dataset: str) -> splits.Splits | None:
    """The run's own splits, carved ones too, if this is the data set that it trained on."""
    if not parents.trained_on(store, dataset, run.manifest):
        return None
    return splits.for_training(store, dataset, run.settings.data, run.manifest.test_carved)


def priors_of(run: Trained, store: Store) -> Priors | None:
    """A run of format 1 kept none, so they are counted again if its records can be found."""
    if run.folder.priors_file.name in run.manifest.files:
        return Priors(**run.folder.read(run.folder.priors_file))
    for path in (store.path, run.manifest.store):
        with suppress(VqaError):
            for dataset in tables.datasets(place := Store(path)):
                if own := own_splits(place, run, dataset):
                    return Priors.of(own.parts["train"])
    return None


def require_one_decoding(run: Trained, inputs: Inputs) -> None:
    """Recipes of store format 1 read HDR video as if it were SDR."""
    for name, facts in inputs.facts.items():
        if "hdr" not in run.manifest.recipes[name] and (
            hdr := [v for v, f in facts.items() if f["tone_mapped"]]
        ):
            raise RecipeError(
                f"{some(hdr)} were tone-mapped from HDR, and the {name} that {run.folder.path} "
                "learned from were not. Give --videos to extract with its recipe, into another "
                "--store."
            )
        theirs = inputs.store.recipe(inputs.sets[name]) or {}
        if "hdr" in run.manifest.recipes[name] and "hdr" not in theirs:
            warn(
                f"Note: HDR videos in {inputs.store.path}, if it has any, were not tone-mapped, as "
                "the run's were."
            )
