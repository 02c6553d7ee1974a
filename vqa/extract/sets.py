"""Which feature sets a command asks for, and the extractor and recipe of each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from vqa.common.errors import VqaError
from vqa.extract.extractors import table
from vqa.extract.extractors.base import Extractor, FeatureSpecs
from vqa.extract.recipes import RecipeOptions
from vqa.stores.features.kinds import checked_set_name
from vqa.stores.features.store import Recipe, Store

Extractors = Mapping[str, Extractor[Any]]  # by the name of the feature set


def check_feature_names(store: Store | None, features: Sequence[str]) -> None:
    """Refuse a value of `--features` that is neither an extractor's name nor a stored set's."""
    stored_sets = store.sets() if store else []
    choices = dict.fromkeys([*table.extractors_by_name(), *stored_sets])
    for feature in features:
        if feature not in choices:
            raise VqaError(
                f"--features takes {', '.join(choices)}; not {feature}. Features that were "
                "computed elsewhere can be added with `vqa store import`."
            )


def resolve_sets(
    store: Store | None, features: Sequence[str], names: Sequence[str], options: RecipeOptions
) -> FeatureSpecs:
    """Return the spec of each feature set that `--features` and `--name` ask for.

    Each of `features` is an extractor's name or a stored set's. `names` say what to call the sets.
    """
    if names:
        extractors = _extractors_for_named_sets(store, features, names)
    else:
        extractors = {
            name: _extractor_of_stored_set(store, name) or _find_extractor(store, name)
            for name in features or table.DEFAULT_FEATURES
        }
    pinned = {name: _pinned_recipe(store, name) for name in extractors}
    backbones = _assign_backbones(options.backbones, extractors, pinned)
    specs = {}
    for name, extractor in extractors.items():
        stored = pinned[name]
        recipe = extractor.parse_recipe(stored) if stored else None
        set_options = replace(options, backbone=backbones.get(name))
        specs[name] = extractor.resolve(set_options, recipe)
    return specs


def _pinned_recipe(store: Store | None, name: str) -> Recipe | None:
    """Return a set's stored recipe, or None if the set is new or its recipe is damaged."""
    if store is None or name not in store.sets():
        return None
    return store.usable_recipe(name)


def _extractor_of_stored_set(store: Store | None, name: str) -> Extractor[Any] | None:
    """Return the extractor that made a stored set, or None if the set has no readable recipe."""
    recipe = _pinned_recipe(store, name)
    if not recipe:
        return None
    was_imported = "imported" in recipe
    if was_imported:
        raise VqaError(
            f"{name} was imported, and cannot be extracted. Add to it with `vqa store "
            "import`, or choose another --name."
        )
    return table.extractor_for_recipe(name, recipe)


def _find_extractor(store: Store | None, feature: str) -> Extractor[Any]:
    """Return the extractor that a value of `--features` names, or that made the set it names."""
    extractor = table.extractors_by_name().get(feature) or _extractor_of_stored_set(store, feature)
    if extractor is None:
        raise VqaError(
            f"The recipe of {feature} is damaged. To repair it, repeat the `vqa extract` that made "
            f"the set, with --name {feature}."
        )
    return extractor


def _extractors_for_named_sets(
    store: Store | None, features: Sequence[str], names: Sequence[str]
) -> Extractors:
    """Pair each `--name` with its extractor, which a stored set of that name must share.

    `features` has one value for each name, one for all of them, or none.
    """
    if len(features) == 1:
        features = [features[0]] * len(names)
    if features and len(features) != len(names):
        raise VqaError(f"Give one --name for each of {', '.join(features)}, in that order.")
    if len(set(names)) < len(names):
        raise VqaError("Two feature sets have the same --name. Give each its own.")
    extractors = {}
    for position, name in enumerate(names):
        stored_extractor = _extractor_of_stored_set(store, name)
        if features:
            extractor = _find_extractor(store, features[position])
        else:
            extractor = stored_extractor or _find_extractor(store, table.DEFAULT_FOR_NEW_SET)
        if stored_extractor and stored_extractor is not extractor:
            raise VqaError(
                f"{name} holds {stored_extractor.name}, not {extractor.name}. "
                "Choose another --name."
            )
        is_new = store is None or name not in store.sets()
        extractors[checked_set_name(name, extractor.kind, is_new=is_new)] = extractor
    return extractors


def _assign_backbones(
    backbones: Sequence[str], extractors: Extractors, pinned: Mapping[str, Recipe | None]
) -> dict[str, str]:
    """Return the `--backbone` for each set that gets one.

    The backbones go, in order, either to all the sets that take a backbone or to the new ones.
    `pinned` has each set's stored recipe, which is None for a new set.
    """
    names = [name for name, extractor in extractors.items() if extractor.takes_backbone]
    if not backbones or not names:
        return {}
    if len(backbones) != len(names):
        names = [name for name in names if not pinned[name]]
    if len(backbones) != len(names):
        raise VqaError(
            "Give each new set of grids one --backbone and one --name, in the same order."
        )
    return dict(zip(names, backbones, strict=True))
