"""The frozen networks that encode questions and answers for DSR's `best`."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vqa.pretrained import hub
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.dsr.batches import TextSequence
from vqa.tasks.dsr.spec import ENCODER_OPTION
from vqa.tasks.dsr.vocabulary import DsrVocabulary, QuestionEncoderInfo, TextRules
from vqa.tasks.dsr.wordpieces import MAX_TOKENS, SPECIAL_TOKEN_COUNT, WordPieces, load_tokenizer
from vqa.tasks.frozen import FrozenTexts, PinnedModel, TextNetwork, TokenIds
from vqa.tasks.text_tower import TextTower

MOVED_ENCODER_OPTION = "--text-model FOLDER"


def pin_question_encoder(
    name: str, parent: RunFolder | None
) -> tuple[QuestionEncoderInfo, Tokenizer, int]:
    """Return a pretrained encoder's source and hashes, its tokenizer, and its token limit."""
    model = PinnedModel.pin(_source_of(name, parent), ENCODER_OPTION)
    tokenizer = load_tokenizer(hub.require_file(model.folder() / "tokenizer.json", ENCODER_OPTION))
    config = model.load_config()
    info = QuestionEncoderInfo(
        source=model.source,
        sha256=model.sha256,
        width=config.hidden_size,
        tokenizer_sha256=model.tokenizer_sha256,
    )
    return info, tokenizer, min(_count_usable_positions(config), MAX_TOKENS)


def _source_of(name: str, parent: RunFolder | None) -> str:
    """Return the hub name or absolute folder from which to load the encoder `name`.

    If the `parent` run named the same hub model, the commit that it used is kept.
    """
    if parent and parent.manifest().settings["model"].get("question_encoder") == name:
        parent_encoder = DsrVocabulary.read(parent).encoder
        if parent_encoder and not hub.is_local_path(name):
            return parent_encoder.source
    return hub.absolute_if_local(name)


def _count_usable_positions(config: Any) -> int:
    """Count the tokens that an encoder with this `transformers` config can read.

    RoBERTa and its like number their positions from after the one that they keep for padding.
    """
    from transformers import AutoModel  # Importing it is slow.

    with torch.device("meta"), hub.silence_transformers():  # This allocates no weights.
        model = AutoModel.from_config(config, trust_remote_code=False)
    count = getattr(config, "max_position_embeddings", MAX_TOKENS)
    for name, module in model.named_modules():
        is_table = name.endswith("position_embeddings") and isinstance(module, nn.Embedding)
        if is_table and module.padding_idx is not None:
            return count - module.padding_idx - 1
    return count


class FrozenQuestionEncoder:
    """A pretrained text encoder, such as MiniLM, that gives a state for each token."""

    def __init__(
        self,
        info: QuestionEncoderInfo,
        tokenizer: Tokenizer,
        rules: TextRules | None,
        context: TaskContext,
    ) -> None:
        """Prepare to encode texts with the run's recorded model, or its copy at `--text-model`."""
        config = context.settings.model
        self.device = context.device
        self._width = info.width
        source = hub.absolute_if_local(context.text_model) if context.text_model else info.source
        self._model = PinnedModel(
            source, info.sha256, option=MOVED_ENCODER_OPTION, tokenizer_sha256=info.tokenizer_sha256
        )
        if context.text_model:  # A wrong model is refused even if the cache has every text.
            self._model.load_model("AutoModel")
        self._all_pieces = WordPieces(
            tokenizer, pieces=None, parser=None, max_tokens=config.max_tokens, rules=rules
        )
        self._texts = FrozenTexts(
            name=config.question_encoder,
            cache_key=f"states {info.sha256}",
            load_network=self._load_network,
            device=self.device,
        )

    def description(self) -> str:
        """Name the model, its revision and its hashes."""
        return self._model.description()

    def _load_network(self) -> TextNetwork:
        model = self._model.load_model("AutoModel").to(self.device)
        return lambda ids: model(input_ids=ids).last_hidden_state

    def _token_ids(self, text: str, option: str = "") -> TokenIds:
        """Return the tokenizer's ids of "[CLS] text option [SEP]", as the model reads them."""
        rows = self._all_pieces.encode(text, option).rows
        return tuple(self._all_pieces.id_of_row[row] for row in rows)

    def precompute(self, texts: Iterable[str]) -> None:
        """Encode these texts in batches, so that later calls only look their states up."""
        self._texts.precompute(map(self._token_ids, texts))

    def precompute_pairs(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Encode each (question, option) pair as one text, so that later calls only look it up."""
        self._texts.precompute(self._token_ids(question, option) for question, option in pairs)

    def padded_states(self, sequences: Sequence[TextSequence]) -> Tensor:
        """Return the states (N, L, E) of the sequences' tokens, padded with zeros."""
        states = [
            self._texts.states(self._token_ids(sequence.question, sequence.option))
            for sequence in sequences
        ]
        return pad_sequence(states, batch_first=True)

    def _windows(self, pieces: TokenIds) -> list[TokenIds]:
        """Cut pieces into sequences that are short enough to read, each with [CLS] and [SEP]."""
        special_ids = self._all_pieces.special_ids
        size = self._all_pieces.max_tokens - SPECIAL_TOKEN_COUNT
        return [
            (special_ids.start, *pieces[start : start + size], special_ids.end)
            for start in range(0, len(pieces), size)
        ]

    def precompute_pieces(self, texts: Iterable[TokenIds]) -> None:
        """Encode tokenized texts of any length, so that `piece_states` only looks them up."""
        self._texts.precompute(window for pieces in texts for window in self._windows(pieces))

    def piece_states(self, texts: Iterable[TokenIds]) -> Tensor:
        """Return the states (pieces, E) of tokenized texts of any length, one after another."""
        windows = [window for pieces in texts for window in self._windows(pieces)]
        if not windows:
            return torch.zeros(0, self._width, dtype=torch.float16)
        return torch.cat([self._texts.states(window)[1:-1] for window in windows])

    def embed(self, text: str) -> Tensor:
        """Return the mean (E,) of the states of the text's tokens."""
        return self._texts.states(self._token_ids(text)).float().mean(0)


class AnswerEmbedder:
    """Embeds an answer's text with each of the frozen encoders, and concatenates the results."""

    def __init__(self, encoders: Sequence[FrozenQuestionEncoder | TextTower]) -> None:
        self._encoders = encoders
        self._cached_embed_one = lru_cache(maxsize=50_000)(self._embed_one)

    def _embed_one(self, text: str) -> Tensor:
        return torch.cat([encoder.embed(text).float() for encoder in self._encoders])

    def precompute(self, texts: Collection[str]) -> None:
        """Encode these texts in batches, so that `embed` only has to look them up."""
        for encoder in self._encoders:
            encoder.precompute(texts)
        self._cached_embed_one.cache_clear()

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return a row (A, E + D) for each text."""
        return torch.stack([self._cached_embed_one(text) for text in texts])

    def embed_once(self, texts: Sequence[str]) -> Tensor:
        """Encode and embed many texts that batches will not need, without keeping the rows."""
        self.precompute(texts)
        return torch.stack([self._embed_one(text) for text in texts])
