"""The frozen networks that encode questions and answers for DSR's `best`."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqa.model.dsr.config import DsrConfig
from vqa.pretrained import hub
from vqa.tasks.dsr.batches import TextSequence
from vqa.tasks.dsr.spec import ENCODER_OPTION
from vqa.tasks.dsr.vocabulary import QuestionEncoderInfo
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer
from vqa.tasks.frozen import FrozenTexts, PinnedModel, TextNetwork, TokenIds
from vqa.tasks.text_tower import TextTower


def pin_question_encoder(name: str) -> tuple[QuestionEncoderInfo, Tokenizer]:
    """Return what a new run records about the named pretrained encoder, and its tokenizer."""
    model = PinnedModel.pin(hub.absolute_if_local(name), ENCODER_OPTION)
    folder = hub.pretrained_folder(name, ENCODER_OPTION)
    tokenizer = load_tokenizer(hub.require_file(folder / "tokenizer.json", ENCODER_OPTION))
    width = model.load_config().hidden_size
    return QuestionEncoderInfo(source=model.source, sha256=model.sha256, width=width), tokenizer


class FrozenQuestionEncoder:
    """A pretrained text encoder, such as MiniLM, that gives a state for each token."""

    def __init__(
        self,
        info: QuestionEncoderInfo,
        tokenizer: Tokenizer,
        config: DsrConfig,
        device: torch.device,
    ) -> None:
        self.device = device
        self._model = PinnedModel(info.source, info.sha256, ENCODER_OPTION)
        self._all_pieces = WordPieces(
            tokenizer, pieces=None, parser=None, max_tokens=config.max_tokens
        )
        self._texts = FrozenTexts(
            config.question_encoder, f"states {info.sha256}", self._load_network, device
        )

    def _load_network(self) -> TextNetwork:
        model = self._model.load_model("AutoModel").to(self.device)
        return lambda ids: model(input_ids=ids).last_hidden_state

    def _token_ids(self, text: str, option: str = "") -> TokenIds:
        """Return the tokenizer's ids of "[CLS] text option [SEP]", cut as the model's input is."""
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
