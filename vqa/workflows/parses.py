"""The parses that a run reads from a store."""

from collections.abc import Mapping

from vqa.common.errors import VqaError
from vqa.stores.features.parses import Parses
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.base import Parser


class Unparsed(VqaError):
    pass


def parser_for(store: Store, dataset: str, parts: Mapping[str, Table], remedy: str) -> Parser:
    parses, texts = Parses(store), set[str]()
    for table in parts.values():
        options = (text for offered in table.columns["options"].used() for text in offered if text)
        texts.update(table.columns["question"].used(), options)
    if absent := sum(text not in parses for text in texts):
        raise Unparsed(
            f"{absent:,} texts of {dataset} have no parse. Add them with `vqa extract --parser "
            f"en_core_web_sm --store {store.path}`{remedy}."
        )
    return parses.__getitem__
