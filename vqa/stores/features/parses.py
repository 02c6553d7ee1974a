"""The dependency parses in a store, kept in blocks of many texts that are written once.

A parse is an array with a row for each word: the index of the word's first character, the index
after its last character, and the row of its governor. A root is its own governor.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqa.common.console import working
from vqa.common.errors import DamageError
from vqa.common.files import json_digest
from vqa.stores.features import node_files, nodes
from vqa.stores.features.store import Store


class Block(NamedTuple):
    """The parses of several texts. The field names are those of the stored arrays."""

    texts: np.ndarray  # (texts,) str
    ends: np.ndarray  # (texts,) the row of `words` at which each text's parse ends
    words: np.ndarray  # (words, 3) all the parses, concatenated


def block_names(store: Store) -> list[str]:
    return nodes.children(store.node("parses"))


def read_block(store: Store, name: str) -> Block:
    """Read a block of parses. Raise DamageError if any of its files is missing or damaged."""
    folder = store.node("parses", name)
    with store.explaining_damage(f"Block {name} of the parses is damaged"):
        node_files.read_attributes(folder)  # This checks the group's own checksum.
        return Block(*(node_files.read_array(folder / field).data for field in Block._fields))


def is_block_intact(store: Store, name: str) -> bool:
    """Return whether the named block of parses is stored and passes all its checksums."""
    try:
        read_block(store, name)
    except DamageError:
        return False
    return True


def publish_block(store: Store, name: str, block: Block) -> None:
    """Store a block atomically, unless an undamaged block of that name is already there."""

    def write_arrays(folder: Path) -> None:
        """Write the block into a folder as a zarr group, with an array for each field."""
        node_files.write_group(folder, {"texts": len(block.texts)})
        for field, array in block._asdict().items():
            node_files.write_array(folder / field, array, {})

    store.publish(
        store.node("parses", name),
        write=write_arrays,
        keep_existing=lambda: is_block_intact(store, name),
    )


def write_block(store: Store, parses: Mapping[str, np.ndarray]) -> None:
    """Store the parse of each text in one block, which is named by a digest of the texts."""
    texts = list(parses)
    block = Block(
        texts=np.array(texts, object),
        ends=np.cumsum([len(words) for words in parses.values()], dtype=np.int32),
        words=np.concatenate(list(parses.values())).astype(np.int16),
    )
    publish_block(store, json_digest(texts), block)


def count_texts(store: Store) -> int:
    """Return the number of parsed texts, from the attributes of the blocks that are readable."""
    count = 0
    for name in block_names(store):
        with suppress(DamageError):
            count += node_files.read_attributes(store.node("parses", name))["texts"]
    return count


def parsed_texts(store: Store, *, drop_damaged: bool) -> set[str]:
    """Return the texts that have an undamaged parse. `drop_damaged` deletes damaged blocks."""
    texts: set[str] = set()
    with working("Reading the stored parses"):
        for name in block_names(store):
            try:
                texts.update(read_block(store, name).texts)
            except DamageError:
                if drop_damaged:
                    store.remove(store.node("parses", name))
    return texts


class Parses:
    """All the parses of a store, in memory. `parses[text]` returns the parse of a text."""

    def __init__(self, store: Store) -> None:
        """Read every block, and concatenate the words of all their parses into one array."""
        self._index_by_text: dict[str, int] = {}
        word_counts = [np.zeros(1, np.int64)]  # The first parse starts at row 0.
        words = [np.zeros((0, 3), np.int16)]
        text_count = 0
        with working("Reading the stored parses"):
            for name in block_names(store):
                block = read_block(store, name)
                indices = range(text_count, text_count + len(block.texts))
                self._index_by_text.update(zip(block.texts, indices, strict=True))
                text_count += len(block.texts)
                word_counts.append(np.diff(block.ends, prepend=0))
                words.append(block.words)
        self._start_rows = np.concatenate(word_counts).cumsum()
        self._words = np.concatenate(words)

    def __contains__(self, text: str) -> bool:
        return text in self._index_by_text

    def __getitem__(self, text: str) -> np.ndarray:
        """Return the parse of a text, as an array of shape (words, 3)."""
        index = self._index_by_text[text]
        return self._words[self._start_rows[index] : self._start_rows[index + 1]]


def is_parsing_off(store: Store, dataset: str) -> bool:
    """Return whether the user turned parsing off for a data set, with `--parser none`."""
    try:
        attributes = node_files.read_attributes(store.node("records", dataset))
    except DamageError:
        return False
    return attributes.get("parser") == "none"


def set_parsing_off(store: Store, dataset: str, *, declined: bool) -> None:
    """Record whether the user has turned parsing off for a data set."""
    if is_parsing_off(store, dataset) != declined:
        attributes = {"parser": "none"} if declined else {}
        store.replace_attributes(store.node("records", dataset), attributes)
