"""A store's questions and features, for training models of one's own."""

import math
import os
from dataclasses import asdict
from typing import Any

import torch
from torch.utils.data import Dataset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # Its documented way in.

from vqa.common.errors import VqaError
from vqa.runtime.inputs import Inputs
from vqa.stores.features import tables
from vqa.stores.features.kinds import arrays_of
from vqa.stores.features.store import Store
from vqa.tasks.settings import Data
from vqa.train import splits

# For a field that only some records of a split have.
_MISSING = {"start": math.nan, "end": math.nan, "caption": "", "answer": "", "choice": -1}


class _Uneven(tuple[Any, ...]):
    """A tuple whose length differs by record, such as the options. A batch pads it."""


def _blank(example: Any) -> Any:
    return (
        tuple(map(_blank, example))
        if isinstance(example, tuple)
        else -1
        if isinstance(example, int)
        else ""
    )


def _collate(batch: list[_Uneven], *, collate_fn_map: Any = None) -> Any:
    longest = max(batch, key=len)
    rows = ([*row, *map(_blank, longest[len(row) :])] for row in batch)
    filled = [
        tuple(
            tuple(text or "" for text in cell) if isinstance(cell, tuple) else cell for cell in row
        )
        for row in rows
    ]
    return default_collate(filled)


default_collate_fn_map[_Uneven] = _collate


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
        inputs = Inputs(self._store, dataset, {features: features}, parts, allow_missing=False)
        parts, self._view = inputs.parts, inputs.plan(0)
        if split not in parts:
            raise VqaError(f"{dataset} has no {split} split. It has: {', '.join(parts)}.")
        self._table = parts[split]
        used = {
            name: self._table.columns[name].used()
            for name in _MISSING
            if name in self._table.columns
        }
        self._partly = {name for name, values in used.items() if values != [None]}
        self._last: tuple[str, Any] | None = None

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record, last = self._table[index], self._last
        if last is None or last[0] != record.clip:
            seen = self._view({self._feature: self._store.read(self._feature, record.clip)})
            last = self._last = record.clip, seen
        # torch's default collation takes neither None nor dicts whose keys differ.
        fields = {
            name: _Uneven(value) if isinstance(value, tuple) else value
            for name, value in asdict(record).items()
            if name in self._table.columns and name not in ("alias", "tags", "path", "where")
        }
        fields = {
            name: _MISSING[name] if value is None and name in self._partly else value
            for name, value in fields.items()
        }
        fields = {name: value for name, value in fields.items() if value is not None}
        return fields | {part: torch.tensor(array) for part, array in arrays_of(last[1]).items()}
