"""A model's task, fitted to training records or restored from a run."""

from typing import Any

from vqa.runs import RunFolder
from vqa.stores.tables import Table
from vqa.train.dsr_task import DsrTask
from vqa.train.scga_task import ScgaTask
from vqa.train.settings import Settings
from vqa.train.wordpieces import Parser, load_tokenizer

Shape = tuple[int, ...] | None  # of a video's features; None for a blind model


def fit_task(
    model: str, settings: Settings[Any], train: Table, shape: Shape, parser: Parser | None
) -> DsrTask | ScgaTask:
    if model == "dsr":
        return DsrTask.fit(settings, train, shape, parser)
    return ScgaTask.fit(settings, train, shape)


def restore_task(
    folder: RunFolder, settings: Settings[Any], parser: Parser | None
) -> DsrTask | ScgaTask:
    manifest = folder.manifest()
    shape = manifest["shape"] and tuple(manifest["shape"])
    if manifest["model"] == "dsr":
        tokenizer = load_tokenizer(folder.tokenizer_file)
        return DsrTask(settings, folder.vocabulary(), tokenizer, shape, parser)
    return ScgaTask(settings, folder.vocabulary(), shape)
