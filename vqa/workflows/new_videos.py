"""`vqa predict --videos`: new videos and their questions go into a store, by a run's recipe."""

from collections.abc import Sequence
from dataclasses import replace

from vqa.common.errors import RecipeError, VqaError
from vqa.evaluate.loading import Trained
from vqa.extract import parsing
from vqa.extract.job import Options, extract
from vqa.extract.run_extraction import REMEDY, RunExtraction, recipes_of
from vqa.stores.features import tables
from vqa.stores.features.store import Store, require_same_recipe
from vqa.workflows.matching import stored_name


def bring_in(
    run: Trained,
    options: Options,
    features: Sequence[str],
    weights: str | None,
) -> tuple[str, list[str]]:
    """The data set that the questions went into, and the splits that they make up."""
    manifest, owner, specs = run.manifest, str(run.folder.path), {}
    if options.videos and manifest.features:
        store = Store.find(options.store)
        config = options.detector_config and str(options.detector_config)
        for name, spec in recipes_of(manifest, owner, weights, config or None).items():
            try:
                specs[stored_name(store, run, name, features) if store else name] = spec
            except RecipeError:
                if store and name in store.sets():
                    raise
                specs[name] = spec
    parser = None
    if pinned := manifest.recipes.get("parses"):
        recipe, _ = parsing.parser_recipe(options.parser, pinned)
        require_same_recipe("parses", pinned, recipe, owner, REMEDY)
        parser = recipe["sources"]["parser"]
    run_extraction = RunExtraction(specs, run.spec.records)
    precision = "fp32" if manifest.feature_precision == "fp32" else "auto"
    extract(replace(options, parser=parser, precision=precision), run_extraction)
    held = tables.datasets(Store(options.store))
    ours = {
        (source.dataset, split)
        for source in run_extraction.brought
        for split, facts in held.get(source.dataset, {}).items()
        if facts["kind"] == run_extraction.kind and facts["source"]["name"] == source.path.name
    }
    names = sorted({dataset for dataset, _ in ours})
    if not names:
        raise VqaError(f"No {run_extraction.kind} came with these videos. Give --annotations PATH.")
    if len(names) > 1 and options.dataset not in names:
        raise VqaError(f"These files hold {', '.join(names)}. Name one file with --annotations.")
    dataset = str(options.dataset) if len(names) > 1 else names[0]
    return dataset, sorted(split for name, split in ours if name == dataset)
