"""`vqa.QuestionDataset`: a store's questions and features, for a training loop of one's own."""

import math
import os
from dataclasses import asdict
from typing import Any

import torch
from torch.utils.data import Dataset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # torch documents this hook.

from vqa.common.errors import VqaError
from vqa.datasets.records import Record
from vqa.runtime.inputs import RunInputs
from vqa.stores.features import tables
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.store import Store
from vqa.tasks.feature_view import UNJOINED_KINDS
from vqa.tasks.resampling import with_imported_times
from vqa.tasks.settings import DataSettings
from vqa.train import splits

# torch cannot collate None. So where only some records have a field, the others get these values.
_PLACEHOLDERS = {"start": math.nan, "end": math.nan, "caption": "", "answer": "", "choice": -1}
# These are for vqa's own use, and torch could not collate the tags, whose keys differ by record.
_HIDDEN_FIELDS = ("alias", "tags", "path", "where")


class _Ragged(tuple[Any, ...]):
    """A tuple whose length differs from record to record, such as the options. Batches pad it."""


def _padding_like(element: object) -> object:
    """The value that pads a list of such elements: -1 for a number, and "" for a text."""
    if isinstance(element, tuple):
        return tuple(map(_padding_like, element))
    return -1 if isinstance(element, int) else ""


def _without_none(element: object) -> object:
    """In a dialogue's turn, a pair of texts, replace a missing answer by ""."""
    if isinstance(element, tuple):
        return tuple(text or "" for text in element)
    return element


def _collate_ragged(batch: list[_Ragged], *, collate_fn_map: object = None) -> Any:
    """Pad the tuples to the longest one, and then collate them as torch does."""
    longest = max(batch, key=len)
    padded = []
    for elements in batch:
        padding = map(_padding_like, longest[len(elements) :])
        padded.append((*map(_without_none, elements), *padding))
    return default_collate(padded)


default_collate_fn_map[_Ragged] = _collate_ragged


def _choose_dataset(store: Store, name: str | None) -> str:
    """The data set with this name, or the store's only one if no name is given."""
    names = list(tables.datasets(store))
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise VqaError(f"Choose with dataset=NAME. {store.path} has: {', '.join(names) or 'none'}.")
    return name


class QuestionDataset(Dataset[dict[str, Any]]):
    """One split, as `vqa train` sees it: a missing val split is carved out of train by video.

    An item is a dict of the record's fields and its video's `features` and `seconds`; objects add
    `boxes`, `labels`, `scores` and `valid`. Sound adds the mask `has_sound`, and its features are
    NaN where that is false. Questions of one video are served from a single read when they come in
    a row.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] = "features.zarr",
        split: str = "train",
        *,
        dataset: str | None = None,
        features: str = "grids",
    ) -> None:
        """Open one split of a store's data set, to be read with the feature set `features`."""
        self._store = Store(os.fspath(store))
        self._feature_set = features
        kind = self._store.kind(features)  # Refuses a set that the store lacks.
        if kind in UNJOINED_KINDS:
            raise VqaError(
                f"{features} holds {kind}, and QuestionDataset reads grids, objects, vectors or "
                f"sound. Read it with vqa.open_store().read(video, {features!r})."
            )
        dataset = _choose_dataset(self._store, dataset)
        by_split = splits.for_training(self._store, dataset, DataSettings()).by_split
        inputs = RunInputs(
            self._store, dataset, {features: features}, by_split, allow_missing=False
        )
        if split not in by_split:
            raise VqaError(f"{dataset} has no {split} split. It has: {', '.join(by_split)}.")
        # The view brings every video's features to one shape. 0 keeps the stored frame count.
        self._view = inputs.plan_view(frames=0)
        self._table = inputs.by_split[split]
        columns = self._table.columns
        # Values to stand in for None, in those fields that at least one record has.
        self._placeholders = {
            name: placeholder
            for name, placeholder in _PLACEHOLDERS.items()
            if name in columns and columns[name].values_in_use() != [None]
        }
        self._latest_video: tuple[str, Grids | Objects] | None = None

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return one record's fields and its video's tensors, together in one dict."""
        record = self._table[index]
        arrays = self._view.arrays(self._read_video(record.clip))
        return self._fields(record) | {name: torch.tensor(array) for name, array in arrays.items()}

    def _read_video(self, clip: str) -> Grids | Objects:
        """Read a clip's features from the store, or reuse them if the last call read that clip."""
        latest = self._latest_video
        if latest is None or latest[0] != clip:
            stored = with_imported_times(*self._store.read_with_provenance(self._feature_set, clip))
            latest = self._latest_video = clip, self._view({self._feature_set: stored})
        return latest[1]

    def _fields(self, record: Record) -> dict[str, Any]:
        """The record's fields, in a form that torch's default collation takes."""
        fields = {}
        for name, value in asdict(record).items():
            if name not in self._table.columns or name in _HIDDEN_FIELDS:
                continue
            if value is None:
                value = self._placeholders.get(name)
            if value is not None:
                fields[name] = _Ragged(value) if isinstance(value, tuple) else value
        return fields
