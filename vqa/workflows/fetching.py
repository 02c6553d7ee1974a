"""`vqa fetch`: put every pretrained model in its cache, for nodes without a network."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vqa.common.console import say, warn, working
from vqa.common.errors import VqaError
from vqa.extract import parsing
from vqa.extract.extractors.base import Download
from vqa.extract.extractors.table import EXTRACTORS
from vqa.extract.recipes import RecipeOptions
from vqa.tasks.table import TASKS


def fetch(
    detector: str, backbones: Sequence[str], parser: str | None, overrides: Mapping[str, Any]
) -> None:
    """Download every model and print where it is. A failure is raised after all have been tried."""
    failed = []
    for download in _list_downloads(detector, backbones, parser, overrides):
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
    downloads = _list_downloads(detector, backbones, parser, overrides)
    return {download.name: download.fetch for download in downloads}


def _list_downloads(
    detector: str, backbones: Sequence[str], parser: str | None, overrides: Mapping[str, Any]
) -> list[Download]:
    """List the pretrained models of every extractor, of every task, and of the parser."""
    options = RecipeOptions(detector=detector, backbone=backbones)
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
        for preset in task.presets:
            fetch_by_name |= task.downloads(task.settings(preset, task_overrides))
    return [Download(name, fetch_model) for name, fetch_model in fetch_by_name.items()]
