"""Parse each distinct question once with spaCy, in blocks spread over the cluster."""

import importlib.util
import json
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.console import Progress, say
from vqa.common.errors import VqaError
from vqa.common.files import digest
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster.worker import Outcome
from vqa.pretrained.hub import require_network
from vqa.stores.features import claims, parses, tables
from vqa.stores.features.store import Recipe, Store

DEFAULT_PARSER = "en_core_web_sm"
BLOCK_TEXTS = 4000
_one_at_a_time = threading.Lock()


class ParserUnavailable(VqaError):
    pass


def _locate(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name).absolute()
    if name.isidentifier() and (spec := importlib.util.find_spec(name)) and spec.origin:
        return Path(spec.origin).parent
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(f"spacy/{name}", "parser/model")
        if isinstance(cached, str):
            return Path(cached).parents[1]
        require_network()
        return Path(snapshot_download(f"spacy/{name}", ignore_patterns="*.whl"))
    except Exception as error:
        raise ParserUnavailable(
            f"spaCy's model {name} is not installed and could not be downloaded. Run `python -m "
            f"spacy download {name}`, or give --parser FOLDER, or --parser none to train DSR "
            "without its dependency head."
        ) from error


def parser_recipe(name: str | None, pinned: Recipe) -> tuple[Recipe, Path]:
    name = name or pinned.get("sources", {}).get("parser", DEFAULT_PARSER)
    folder = _locate(name)
    try:
        meta = json.loads((folder / "meta.json").read_bytes())
        recipe = {"parser": f"{meta['lang']}_{meta['name']}", "version": meta["version"]}
    except (OSError, ValueError, KeyError):
        raise VqaError(
            f"{folder} is not a spaCy model: give --parser one with a meta.json."
        ) from None
    return recipe | {"sources": {"parser": str(folder) if Path(name).is_dir() else name}}, folder


@lru_cache(maxsize=1)
def _pipeline(folder: Path) -> Any:
    import spacy

    # An installed package keeps its data one level down.
    data = next((path.parent for path in folder.glob("*/config.cfg")), folder)
    try:
        nlp = spacy.load(data, exclude=["tagger", "attribute_ruler", "lemmatizer", "ner", "senter"])
    except Exception as error:
        raise VqaError(f"spaCy cannot load {folder} ({error}). Check --parser.") from error
    if not nlp.has_pipe("parser"):
        raise VqaError(f"{folder} has no dependency parser. Give --parser a model that has one.")
    return nlp


def parse(folder: Path, texts: list[str]) -> dict[str, np.ndarray]:
    # The model was trained on straight quotes. Swapping them keeps every offset.
    straight = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
    with _one_at_a_time:
        documents = _pipeline(folder).pipe(text.translate(straight) for text in texts)
        return {
            text: np.array([(w.idx, w.idx + len(w), w.head.i) for w in document]).reshape(-1, 3)
            for text, document in zip(texts, documents, strict=True)
        }


def _parse_block(store_path: Path, folder: Path, texts: list[str]) -> Outcome:
    store, name = Store(store_path), digest(texts)
    with claims.claim(store, f"parses {name}") as mine:
        if not mine:
            return Outcome("claimed")
        if parses.is_sound(store, name):
            return Outcome()
        parses.write_block(store, parse(folder, texts))
        return Outcome(written=len(texts))


def texts_of(columns: Iterable[tuple[tables.Column, tables.Column]]) -> set[str]:
    """The distinct questions and options in pairs of those two columns."""
    texts: set[str] = set()
    for questions, options in columns:
        texts.update(questions.distinct())
        texts.update(option for offered in options.distinct() for option in offered)
    return texts


def plan(store: Store, *, repair: bool) -> list[list[str]]:
    """Blocks of unparsed texts, cut so that jobs which start at different times agree on them."""
    texts = sorted(
        texts_of(
            (tables.read_column(store, *at, "question"), tables.read_column(store, *at, "options"))
            for dataset, splits in tables.datasets(store).items()
            if not parses.is_declined(store, dataset)
            for at in ((dataset, split) for split in splits if splits[split]["kind"] == "questions")
        )
    )
    done = parses.parsed_texts(store, drop_damaged=repair)
    blocks = (texts[start : start + BLOCK_TEXTS] for start in range(0, len(texts), BLOCK_TEXTS))
    return [todo for block in blocks if (todo := [text for text in block if text not in done])]


def check_parser(folder: Path) -> None:
    parse(folder, [])


def parse_all(client: Any, store: Store, folder: Path, blocks: list[list[str]]) -> int:
    work = [(store.path.absolute(), folder, block) for block in blocks]
    parsed = 0
    with Progress("Parsing", sum(map(len, blocks)), "questions") as progress:
        for (_, _, block), outcome in cluster.run_all(client, _parse_block, work):
            if outcome.state == "killed":
                raise VqaError("Parsing killed its worker. Give the job more memory and run again.")
            parsed += outcome.written
            progress.advance(len(block))
    say(f"Parsed {parsed:,} distinct questions and options.")
    return parsed
