"""The dependency parses that a run reads from a store."""

from collections.abc import Mapping

from vqa.common.errors import VqaError
from vqa.stores.features.parses import Parses
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.base import Parser


class MissingParses(VqaError):
    """Some questions or options have no parse in the store."""


def stored_parser(
    store: Store, dataset: str, splits: Mapping[str, Table], other_remedy: str = ""
) -> Parser:
    """A function that looks up a text's parse. Raises unless all texts of the splits have one."""
    texts: set[str] = set()
    for table in splits.values():
        texts.update(table.columns["question"].values_in_use())
        for options in table.columns["options"].values_in_use():
            texts.update(option for option in options if option)
    parses = Parses(store)
    missing = sum(1 for text in texts if text not in parses)
    if missing:
        raise MissingParses(
            f"{missing:,} texts of {dataset} have no parse. Add them with `vqa extract --parser "
            f"en_core_web_sm --store {store.path}`{other_remedy}."
        )
    return parses.__getitem__
