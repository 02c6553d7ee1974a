"""A store's questions and features, for training models of one's own."""

import os
from dataclasses import asdict
from typing import Any

import torch
from torch.utils.data import Dataset

from vqa.errors import VqaError
from vqa.stores import tables
from vqa.stores.features import arrays_of
from vqa.stores.store import Store
from vqa.tasks.settings import Data
from vqa.train import splits
from vqa.train.inputs import Inputs


class QuestionDataset(Dataset[dict[str, Any]]):
    """One split, as `vqa train` sees it: a missing val split is carved out of train by video.

    An item is a dict of the record's fields and its video's `features` and `seconds`; objects add
    `boxes`, `labels`, `scores` and `valid`. Questions of one video are served from a single read
    when they come in a row.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] = "features.zarr",
        split: str = "train",
        *,
        dataset: str | None = None,
        features: str = "grids",
    ) -> None:
        self._store, self._feature = Store(os.fspath(store)), features
        self._store.kind(features)  # Refuses a set that the store lacks.
        held = tables.datasets(self._store)
        if dataset is None and len(held) == 1:
            (dataset,) = held
        if dataset not in held:
            raise VqaError(f"Choose with dataset=NAME. {store} has: {', '.join(held) or 'none'}.")
        parts = splits.for_training(self._store, dataset, Data()).parts
        parts = Inputs(self._store, {features: features}, parts, allow_missing=False).parts
        if split not in parts:
            raise VqaError(f"{dataset} has no {split} split. It has: {', '.join(parts)}.")
        self._table = parts[split]
        self._last: tuple[str, Any] | None = None

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record, last = self._table[index], self._last
        if last is None or last[0] != record.video:
            last = self._last = record.video, self._store.read(self._feature, record.video)
        # torch's default collation takes neither None nor dicts whose keys differ.
        fields = {
            k: v for k, v in asdict(record).items() if v is not None and k not in ("alias", "tags")
        }
        return fields | {part: torch.tensor(array) for part, array in arrays_of(last[1]).items()}
