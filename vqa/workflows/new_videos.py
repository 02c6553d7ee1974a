"""`vqa predict --videos`: put new videos and their questions into a store, by a run's recipes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vqa.common.errors import RecipeError, VqaError
from vqa.datasets.source import AnnotationSource
from vqa.evaluate.loading import TrainedRun
from vqa.extract import parsing
from vqa.extract.extractors.base import FeatureSpec, FeatureSpecs
from vqa.extract.job import extract
from vqa.extract.options import Options
from vqa.extract.run_extraction import SAME_FILES_REMEDY, RunExtraction, feature_specs_of_run
from vqa.stores.features import tables
from vqa.stores.features.store import Store, require_same_recipe
from vqa.workflows.matching import stored_name


def extract_for_run(
    run: TrainedRun, options: Options, features: Sequence[str], weights: str | None
) -> tuple[str, list[str]]:
    """Extract new videos and records as the run's were, and return their data set and splits.

    `features` names the store's sets to use, and `weights` is where the run's weights have moved.
    """
    specs = {}
    if options.videos and run.manifest.features:
        specs = _specs_for_store(run, options, features, weights)
    parser = _find_parser_of_run(run, options.parser)
    precision = "fp32" if run.manifest.feature_precision == "fp32" else "auto"
    # This gives `extract` the run's recipes, and collects the annotation files that it reads.
    run_extraction = RunExtraction(specs)
    extract(replace(options, parser=parser, precision=precision), run_extraction)
    return dataset_from_files(options, run_extraction.sources, [run.manifest.records])


def dataset_from_files(
    options: Options, sources: Sequence[AnnotationSource], record_kinds: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the one data set in which these files' records were stored, and their splits."""
    splits_by_dataset = _splits_from_files(Store(options.store), sources, record_kinds)
    datasets = sorted(splits_by_dataset)
    if not datasets:
        wanted = " or ".join(record_kinds)
        raise VqaError(f"No {wanted} came with these videos. Give --annotations PATH.")
    dataset = datasets[0] if len(datasets) == 1 else options.dataset
    if dataset is None or dataset not in datasets:
        raise VqaError(f"These files hold {', '.join(datasets)}. Name one file with --annotations.")
    return dataset, sorted(splits_by_dataset[dataset])


def _specs_for_store(
    run: TrainedRun, options: Options, features: Sequence[str], weights: str | None
) -> FeatureSpecs:
    """Return the run's feature specs, each under the name of the store's set with its recipe.

    A set for which the store has no match keeps the name that it has in the run.
    """
    store = Store.find(options.store)
    run_name = str(run.folder.path)
    run_specs = feature_specs_of_run(run.manifest, run_name, weights, options.detector_config)
    if store is None:
        return run_specs
    specs = {}
    for name, spec in run_specs.items():
        try:
            name_in_store = stored_name(store, run, name, features)
        except RecipeError:
            if name in store.sets():
                raise
            specs[name] = spec
        else:
            specs[name_in_store] = _with_older_recipe(spec, store, name_in_store)
    return specs


def _with_older_recipe(spec: FeatureSpec[Any], store: Store, name: str) -> FeatureSpec[Any]:
    """Return the run's extraction spec, with the stored set's recipe if that one is older.

    An older recipe lacks some of the rules for decoding unusual videos, and so refuses those
    videos. New videos that join the store's set `name` must be refused in the same way.
    """
    stored_recipe = spec.extractor.parse_recipe(store.recipe(name) or {})
    if set(stored_recipe.lacking_rules) <= set(spec.recipe.lacking_rules):
        return spec
    return replace(spec, recipe=replace(stored_recipe, sources=spec.recipe.sources))


def _find_parser_of_run(run: TrainedRun, moved_parser: str | None) -> str | None:
    """Return the name or folder of the spaCy model that the run trained with, if it used one."""
    run_recipe = run.manifest.recipes.get("parses")
    if not run_recipe:
        return None
    recipe = parsing.find_parser(moved_parser, run_recipe).recipe
    require_same_recipe("parses", run_recipe, recipe, str(run.folder.path), SAME_FILES_REMEDY)
    return recipe["sources"]["parser"]


def _splits_from_files(
    store: Store, sources: Sequence[AnnotationSource], record_kinds: Sequence[str]
) -> dict[str, set[str]]:
    """Return, by data set, the stored splits that came from these files and hold such records."""
    datasets = tables.datasets(store)
    splits_by_dataset = defaultdict(set)
    for source in sources:
        for split, attributes in datasets.get(source.dataset, {}).items():
            from_this_file = attributes["source"]["name"] == source.path.name
            if from_this_file and attributes["kind"] in record_kinds:
                splits_by_dataset[source.dataset].add(split)
    return splits_by_dataset
