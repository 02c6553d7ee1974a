"""Parsing each distinct question once with spaCy, in blocks that are spread over the cluster."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vqa.common.console import Progress, say, working
from vqa.common.errors import DamageError, VqaError
from vqa.common.files import json_digest
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster.messages import Outcome
from vqa.extract.cluster.task_runner import TaskRunner
from vqa.extract.spacy_models import ParserUnavailable, find_model, load_pipeline
from vqa.stores.features import claims, parses, tables
from vqa.stores.features.store import Recipe, Store

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_PARSER = "en_core_web_sm"
TEXTS_PER_BLOCK = 4000
# spaCy's models were trained on straight quotes. Swapping single characters keeps every offset.
_STRAIGHTEN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_pipeline_lock = threading.Lock()


class Parser(NamedTuple):
    recipe: Recipe
    folder: Path


class ParseWork(NamedTuple):
    parser: Parser
    blocks: list[list[str]]  # the texts that this job has to parse


def find_parser(name: str | None, pinned: Recipe) -> Parser:
    """Find a spaCy model's folder, and build the recipe that identifies it in a store.

    Without a `name`, it is the model in `pinned`, the recipe of the store's existing parses, or
    else the default.
    """
    name = name or pinned.get("sources", {}).get("parser", DEFAULT_PARSER)
    folder = find_model(name)
    source = str(folder) if Path(name).is_dir() else name
    try:
        meta = json.loads((folder / "meta.json").read_bytes())
        recipe = {
            "parser": f"{meta['lang']}_{meta['name']}",
            "version": meta["version"],
            "sources": {"parser": source},
        }
    except (OSError, ValueError, KeyError):
        raise VqaError(
            f"{folder} is not a spaCy model: give --parser one with a meta.json."
        ) from None
    return Parser(recipe, folder)


def choose_parser(name: str | None, store: Store | None) -> Parser:
    """Find the parser for a store, and refuse one other than that of the store's parses."""
    if store is None:
        return find_parser(name, pinned={})
    parser = find_parser(name, pinned=store.usable_recipe("parses") or {})
    store.check_recipe("parses", parser.recipe)
    return parser


def parse(folder: Path, texts: list[str]) -> dict[str, np.ndarray]:
    """Return each text's dependency parse, by the spaCy model in `folder`.

    A parse has a row for each word: its start and end in the text, and the index of its head.
    """
    parse_by_text = {}
    with _pipeline_lock:
        documents = load_pipeline(folder).pipe(text.translate(_STRAIGHTEN_QUOTES) for text in texts)
        for text, document in zip(texts, documents, strict=True):
            rows = [(word.idx, word.idx + len(word), word.head.i) for word in document]
            parse_by_text[text] = np.array(rows).reshape(-1, 3)
    return parse_by_text


def find_work(
    store: Store, parser: Parser | None, is_in_shard: Callable[[str], bool]
) -> ParseWork | None:
    """Return this shard's blocks of unparsed questions, with the parser for them.

    If no `parser` is given, one is looked for only if a parse or the parses' recipe is missing.
    The result is None if none is needed, or if the store has no parses and none can be had.
    """
    with working("Looking for unparsed questions"):
        blocks = _find_unparsed_blocks(store)
    if parser is None:
        has_recipe = bool(store.usable_recipe("parses"))
        recipe_is_damaged = store.node("parses").is_dir() and not has_recipe
        if not blocks and not recipe_is_damaged:
            return None
        try:
            parser = choose_parser(name=None, store=store)
        except ParserUnavailable:
            if has_recipe:
                raise
            return None
    shard_blocks = [block for block in blocks if is_in_shard(json_digest(block))]
    return ParseWork(parser=parser, blocks=shard_blocks)


def _find_unparsed_blocks(store: Store) -> list[list[str]]:
    """Return the texts that lack a parse, in blocks. Damaged parses are deleted, and included.

    All texts are cut into blocks before the parsed ones are taken out, so that jobs that start at
    different times agree on the blocks.
    """
    try:
        texts = sorted(_collect_question_texts(store))
    except DamageError as error:
        raise DamageError(error.fault, f"{error} Give it the same --annotations.") from None
    parsed_texts = parses.parsed_texts(store, drop_damaged=True)
    blocks = []
    for start in range(0, len(texts), TEXTS_PER_BLOCK):
        block = texts[start : start + TEXTS_PER_BLOCK]
        if unparsed := [text for text in block if text not in parsed_texts]:
            blocks.append(unparsed)
    return blocks


def _collect_question_texts(store: Store) -> set[str]:
    """Return the distinct questions and options, except those stored with `--parser none`."""
    texts: set[str] = set()
    for dataset, splits in tables.datasets(store).items():
        if parses.is_parsing_off(store, dataset):
            continue
        for split, attributes in splits.items():
            if attributes["kind"] == "questions":
                texts.update(tables.read_column(store, dataset, split, "question").distinct())
                for options in tables.read_column(store, dataset, split, "options").distinct():
                    texts.update(options)
    return texts


def parse_blocks(client: "Client", store: Store, work: ParseWork) -> None:
    """Parse the blocks on the cluster's workers, which write the parses to the store."""
    folder = work.parser.folder
    # Parsing no texts makes a worker load the parser, so that an unusable one is never recorded.
    with working("Loading the parser"):
        cluster.gather(client, [client.submit(parse, folder, [], pure=False)])
    store.ensure_set("parses", work.parser.recipe)

    runner = TaskRunner[list[str]](
        client, task=_parse_and_store_block, shared_arguments=(store.path.absolute(), folder)
    )
    parsed_count = 0
    with Progress("Parsing", total=sum(map(len, work.blocks)), unit="questions") as progress:
        for block, outcome in runner.run(work.blocks):
            if outcome.state == "killed":
                raise VqaError("Parsing killed its worker. Give the job more memory and run again.")
            parsed_count += outcome.written
            progress.advance(len(block))
    say(f"Parsed {parsed_count:,} distinct questions and options.")


def _parse_and_store_block(store_path: Path, folder: Path, texts: list[str]) -> Outcome:
    """On a worker, parse a block of texts, unless another job is doing so or has done so."""
    store = Store(store_path)
    block_name = json_digest(texts)
    with claims.claim(store, f"parses {block_name}") as got_claim:
        if not got_claim:
            return Outcome(state="claimed")
        if parses.is_block_intact(store, block_name):
            return Outcome()
        parses.write_block(store, parse(folder, texts))
        return Outcome(written=len(texts))
