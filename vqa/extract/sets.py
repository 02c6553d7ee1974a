"""Which feature sets a command asks for, and the recipe of each."""

from collections.abc import Sequence
from dataclasses import replace

from vqa.common.errors import VqaError
from vqa.extract.recipes import RESOLVERS, RecipeOptions, Resolved
from vqa.stores.features.kinds import DEFAULT_SETS, Kind, set_name
from vqa.stores.features.store import Store


def _kind(store: Store | None, name: str) -> Kind:
    if name in DEFAULT_SETS:
        return name
    if store is None or name not in store.sets():
        others = [one for one in store.sets() if one not in DEFAULT_SETS] if store else []
        raise VqaError(
            f"--features takes {', '.join([*DEFAULT_SETS, *others])}; not {name}. For a new set: "
            f"--features grids --name {name}."
        )
    return store.kind(name)


def choose(store: Store | None, features: Sequence[str], names: Sequence[str]) -> dict[str, Kind]:
    """`features` are kinds, or sets that the store has; `names` say what to call each kind."""
    if not names:
        return {name: _kind(store, name) for name in features or DEFAULT_SETS}
    held = store.sets() if store else []
    if not features:
        intact = [name for name in held if store and store.usable_recipe(name)]
        kinds = [_kind(store, name if name in intact else "grids") for name in names]
    elif len(features) in (1, len(names)):
        kinds = [_kind(store, kind) for kind in features] * (len(names) // len(features))
    else:
        raise VqaError(f"Give one --name for each of {', '.join(features)}, in that order.")
    if len(set(names)) < len(names):
        raise VqaError("Two feature sets have one --name. Give each its own.")
    for name, kind in zip(names, kinds, strict=True):
        if store and name in held and store.usable_recipe(name) and store.kind(name) != kind:
            raise VqaError(f"{name} holds {store.kind(name)}, not {kind}. Choose another --name.")
    return {set_name(name, kind): kind for name, kind in zip(names, kinds, strict=True)}


def resolve(
    options: RecipeOptions, store: Store | None, sets: dict[str, Kind]
) -> dict[str, Resolved]:
    pinned = {name: (store and store.usable_recipe(name)) or {} for name in sets}
    if imported := [name for name in sets if "imported" in pinned[name]]:
        raise VqaError(
            f"{imported[0]} was imported, and cannot be extracted. Add to it with `vqa store "
            "import`, or choose another --name."
        )
    given = options.backbone or ()
    backbones = [given] if isinstance(given, str) else list(given)
    grids = [name for name, kind in sets.items() if kind == "grids"]
    takers = grids if len(backbones) == len(grids) else [n for n in grids if not pinned[n]]
    if backbones and grids and len(backbones) != len(takers):
        raise VqaError(
            "Give each new set of grids one --backbone and one --name, in the same order."
        )
    chosen = dict(zip(takers, backbones, strict=False))
    return {
        name: RESOLVERS[kind](replace(options, backbone=chosen.get(name)), pinned[name])
        for name, kind in sets.items()
    }
