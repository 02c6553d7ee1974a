"""Which stored splits an annotation file would replace, and whether it may do so unasked."""

from pathlib import Path

from vqa.common.errors import VqaError, list_first_few
from vqa.stores import migrations
from vqa.stores.features import nodes, tables
from vqa.stores.features.attributes import SplitAttributes, is_same_file
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table

SplitKey = tuple[str, str]  # data set and split
Tables = dict[SplitKey, Table]
StoredSplits = dict[SplitKey, SplitAttributes]


def list_stored_splits(store: Store) -> StoredSplits:
    """Return the attributes of each split of the store, except where they are damaged."""
    stored_splits = {}
    for dataset in nodes.children(store.node("records")):
        for split, attributes in tables.readable_splits(store, dataset).items():
            stored_splits[dataset, split] = attributes
    return stored_splits


def displaced_splits(key: SplitKey, table: Table, stored_splits: StoredSplits) -> StoredSplits:
    """Return the stored splits that must go when a table is stored as `key`, (data set, split).

    They are that split, and those that an earlier version of its file held beside it. Their records
    may have moved to another split, and would then be stored twice.
    """
    dataset, split = key
    new_file = table.attributes["source"]
    displaced = {}
    for stored_key, attributes in stored_splits.items():
        old_file = attributes["source"]
        is_earlier_version = (
            stored_key[0] == dataset
            and old_file["name"] == new_file["name"]
            and old_file["fingerprint"] != new_file["fingerprint"]
            and split in old_file["splits"]
        )
        if stored_key == key or is_earlier_version:
            displaced[stored_key] = attributes
    return displaced


def _is_from_same_file(stored: SplitAttributes, new: SplitAttributes) -> bool:
    """Return whether two splits were read from one path, or from files with the same bytes.

    A split of an earlier release has no path, so only its bytes can show that.
    """
    old_file, new_file = stored["source"], new["source"]
    return (
        is_same_file(stored.get("path"), Path(new["path"]))
        or old_file.get("content") == new_file["content"]
        or new_file["fingerprint"] in migrations.possible_fingerprints(old_file["fingerprint"])
    )


def other_files_replaced(new_tables: Tables, stored_splits: StoredSplits) -> list[str]:
    """Return the paths, or else the names, of the other files whose records would be lost."""
    files = set()
    for key, table in new_tables.items():
        for stored in displaced_splits(key, table, stored_splits).values():
            if not _is_from_same_file(stored, table.attributes):
                files.add(stored.get("path", stored["source"]["name"]))
    return sorted(files)


def refuse_replacing_other_files(new_tables: Tables, stored_splits: StoredSplits) -> None:
    """Raise VqaError if one of the tables would replace the records of another file."""
    for (dataset, split), table in new_tables.items():
        if files := other_files_replaced({(dataset, split): table}, stored_splits):
            raise VqaError(
                f"{table.attributes['path']} would replace records of {dataset} that came from "
                f"{list_first_few(files)}, and is not known to be the same file. To keep both, "
                "give it its own --dataset NAME. To discard the stored records, pass --replace to "
                "`vqa extract`."
            )
