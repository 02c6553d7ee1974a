"""Dependency parses in a store, in blocks that are written once.

A parse is an array with a row a word: its first character, the one past its last, and the row
of its governor. A root governs itself.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vqa.common.errors import DamageError
from vqa.common.files import digest
from vqa.stores.features import nodes
from vqa.stores.features.store import Store

_ARRAYS = ("texts", "ends", "words")


def blocks(store: Store) -> list[str]:
    return nodes.children(store.node("parses"))


def read_block(store: Store, name: str) -> list[np.ndarray]:
    with store.naming_damage(f"Block {name} of the parses is damaged"):
        nodes.read_attributes(store.node("parses", name))
        return [nodes.read_array(store.node("parses", name, key))[0] for key in _ARRAYS]


def is_sound(store: Store, name: str) -> bool:
    try:
        read_block(store, name)
    except DamageError:
        return False
    return True


def write_arrays(store: Store, name: str, arrays: list[np.ndarray]) -> None:
    def write(folder: Path) -> None:
        nodes.write_group(folder, {"texts": len(arrays[0])})
        for key, values in zip(_ARRAYS, arrays, strict=True):
            nodes.write_array(folder / key, values, {})

    nodes.publish(store.path, store.node("parses", name), write, lambda: is_sound(store, name))


def write_block(store: Store, parses: Mapping[str, np.ndarray]) -> None:
    ends = np.cumsum([len(words) for words in parses.values()], dtype=np.int32)
    words = np.concatenate(list(parses.values())).astype(np.int16)
    write_arrays(store, digest(list(parses)), [np.array(list(parses), object), ends, words])


def parsed_texts(store: Store, *, drop_damaged: bool) -> set[str]:
    texts: set[str] = set()
    for name in blocks(store):
        try:
            texts.update(read_block(store, name)[0])
        except DamageError:
            if drop_damaged:
                nodes.remove(store.path, store.node("parses", name))
    return texts


class Parses:
    """Every parse in a store, by its text."""

    def __init__(self, store: Store) -> None:
        self.rows: dict[str, int] = {}
        lengths, words, count = [np.zeros(1, np.int64)], [np.zeros((0, 3), np.int16)], 0
        for name in blocks(store):
            texts, ends, block = read_block(store, name)
            self.rows.update(zip(texts, range(count, count + len(texts)), strict=True))
            count += len(texts)
            lengths.append(np.diff(ends, prepend=0))
            words.append(block)
        self.starts, self.words = np.concatenate(lengths).cumsum(), np.concatenate(words)

    def __contains__(self, text: str) -> bool:
        return text in self.rows

    def __getitem__(self, text: str) -> np.ndarray:
        row = self.rows[text]
        return self.words[self.starts[row] : self.starts[row + 1]]


def is_declined(store: Store, dataset: str) -> bool:
    """Whether a data set was stored with `--parser none`."""
    group = store.node("records", dataset)
    return nodes.intact(group) and nodes.read_attributes(group).get("parser") == "none"


def decline(store: Store, dataset: str, *, declined: bool) -> None:
    if is_declined(store, dataset) != declined:
        attributes = {"parser": "none"} if declined else {}
        nodes.restore_metadata(store.path, store.node("records", dataset), attributes)
