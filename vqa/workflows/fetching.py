"""`vqa fetch`: put every pretrained model in its cache, for nodes without a network."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vqa.common.console import say, warn, working
from vqa.common.errors import VqaError
from vqa.evaluate.run_sources import find_run
from vqa.extract import parsing
from vqa.extract.extractors.base import Download
from vqa.extract.extractors.table import EXTRACTORS, extractor_for_recipe
from vqa.extract.recipes import RecipeOptions
from vqa.pretrained import hub
from vqa.stores.features.store import Recipe
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.settings import full_name
from vqa.tasks.table import TASKS


def fetch(options: RecipeOptions, parser: str | None, overrides: Mapping[str, Any]) -> None:
    """Download the models of every extractor and every preset, and the parser."""
    _download_all(_list_downloads(options, parser, overrides))


def fetch_for_runs(runs: Sequence[Path]) -> None:
    """Download the models that these runs were made with, at the revisions that they recorded."""
    _download_all([download for run in runs for download in _run_downloads(find_run(run))])


def _download_all(downloads: Sequence[Download]) -> None:
    """Download every model and print where it is. A failure is raised after all have been tried."""
    failed = []
    for download in downloads:
        try:
            with working(f"Fetching {download.name}"):
                location = download.fetch()
            say(f"{download.name}: {location}")
        except VqaError as error:
            warn(error)
            if download.required:
                failed.append(download.name)
    if failed:
        raise VqaError(f"Not fetched: {', '.join(failed)}. The lines above give the remedies.")
    say("Jobs with the same HF_HOME and VQA_CACHE now need no network.")


def list_downloads(
    detector: str, backbones: Sequence[str], parser: str | None, overrides: Mapping[str, Any]
) -> dict[str, Callable[[], object]]:
    """Return, by its name, a function that finds or downloads each model that `fetch` would get."""
    downloads = _list_downloads(
        RecipeOptions(detector=detector, backbone=backbones), parser, overrides
    )
    return {download.name: download.fetch for download in downloads}


def _list_downloads(
    options: RecipeOptions, parser: str | None, overrides: Mapping[str, Any]
) -> list[Download]:
    """List the pretrained models of every extractor, of every task, and of the parser."""
    downloads = [download for extractor in EXTRACTORS for download in extractor.downloads(options)]
    downloads += _task_downloads(overrides)
    if parser != "none":
        downloads.append(Download("The parser", lambda: parsing.find_parser(parser, {}).folder))
    return downloads


def _task_downloads(overrides: Mapping[str, Any]) -> list[Download]:
    """List the models that any preset of any task needs, once the `--set` overrides are applied."""
    for key in overrides:
        if not any(task.has_setting(key) for task in TASKS.values()):
            raise VqaError(f"No model has the setting {key}. `vqa settings` lists them.")
    fetch_by_name: dict[str, Callable[[], object]] = {}
    for task in TASKS.values():
        task_overrides = {key: value for key, value in overrides.items() if task.has_setting(key)}
        full_names = {full_name(task.config, key) for key in task_overrides}
        if task.fetched_only_with and task.fetched_only_with not in full_names:
            continue
        for preset in task.presets:
            fetch_by_name |= task.downloads(task.settings(preset, task_overrides))
    return [Download(name, fetch_model) for name, fetch_model in fetch_by_name.items()]


def _run_downloads(run: RunFolder) -> list[Download]:
    """List the models behind a run's features and parses, and its text model."""
    manifest = run.manifest()
    vocabulary = run.vocabulary()
    downloads = []
    for set_name, recipe in manifest.recipes.items():
        if recipe.get("sources"):  # Frames and imported features have none.
            fetch_set = partial(_fetch_for_recipe, set_name, recipe)
            downloads.append(Download(f"The model for {set_name}", fetch_set))
    for key in ("encoder", "language_model"):
        if model := vocabulary.get(key):
            fetch_model = partial(_fetch_text_model, model["source"], model["sha256"])
            downloads.append(Download(model["source"], fetch_model))
    if vlm := vocabulary.get("vlm"):
        fetch_vlm = partial(hub.pretrained_folder, vlm["source"], "--vlm", needs="processor")
        downloads.append(Download(vlm["source"], fetch_vlm))
    bert = vocabulary.get("bert")
    if bert and bert.get("weights_sha256"):  # The run has its own copy of the tokenizer.
        fetch_bert = partial(hub.pretrained_file, bert["source"], "model.safetensors", "train.bert")
        downloads.append(Download(bert["source"], fetch_bert))
    return downloads


def _fetch_for_recipe(set_name: str, recipe: Recipe) -> Path:
    """Download the model that computes this feature set, and return its path.

    The recipe records how the set was made. If its model has a text tower, that is fetched too.
    """
    if set_name == "parses":
        return parsing.find_parser(None, recipe).folder
    if recipe.get("text_tower"):
        _fetch_text_model(recipe["sources"]["weights"], recipe["weights_sha256"], "--weights")
    extractor = extractor_for_recipe(set_name, recipe)
    return extractor.fetch_for_run(extractor.parse_recipe(recipe))


def _fetch_text_model(source: str, weights_sha256: str, option: str = "--text-model") -> Path:
    return hub.pretrained_folder(hub.source_with_weights(source, weights_sha256), option)
