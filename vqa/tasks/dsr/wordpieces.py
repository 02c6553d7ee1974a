"""DSR's text: BERT's word pieces, and each piece's governor by the paper's subword rule.

A piece's id is its number in the tokenizer, and its row is its number in the run's embedding table.
A word's governor is its head in the dependency parse.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

from vqa.common.errors import VqaError
from vqa.tasks.base import Parser
from vqa.tasks.dsr.vocabulary import TextRules

MAX_TOKENS = 2048  # in a sequence, unless a pretrained model has fewer positions
SPECIAL_TOKEN_COUNT = 2  # in a sequence: [CLS] and [SEP]
_BERT_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")
_ROBERTA_SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")


class SpecialIds(NamedTuple):
    padding: int
    unknown: int
    start: int  # [CLS]
    end: int  # [SEP]


class EncodedText(NamedTuple):
    rows: list[int]  # each piece's row in the embedding table
    governors: list[int]  # the position of each piece's governor


def piece_governors(spans: Sequence[tuple[int, int]], words: Sequence[Sequence[int]]) -> list[int]:
    """Return the position of each piece's governor.

    A piece is governed by the next piece of its word. A word's last piece is governed by the last
    piece of the word's governor. `spans` holds each piece's (start, end) in characters, and `words`
    holds each parsed word's (start, end, governor). The two may cut the text differently.
    """
    word_starts = [start for start, _, _ in words]
    piece_starts = [start for start, _ in spans]
    word_of_piece = [max(0, bisect_right(word_starts, start) - 1) for start in piece_starts]
    governors = []
    for piece, word in enumerate(word_of_piece):
        if piece + 1 < len(spans) and word_of_piece[piece + 1] == word:
            governors.append(piece + 1)
            continue
        _, _, head = words[word]
        head_start, head_end, _ = words[head]
        last_piece_of_head = bisect_left(piece_starts, head_end) - 1
        is_root = head == word
        tokenizer_dropped_head = last_piece_of_head < 0 or (
            spans[last_piece_of_head][1] <= head_start
        )
        governors.append(piece if is_root or tokenizer_dropped_head else last_piece_of_head)
    return governors


def load_tokenizer(path: Path) -> Tokenizer:
    """Load a tokenizer.json like BERT's or RoBERTa's, with padding and truncation turned off."""
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise VqaError(f"{path} is not a tokenizer ({error}). Copy it again.") from error
    if _find_special_ids(tokenizer) is None:
        raise VqaError(f"{path} is not a tokenizer like BERT's or RoBERTa's. Choose another model.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # A "[SEP]" in a question is just text.
    return tokenizer


def _find_special_ids(tokenizer: Tokenizer) -> SpecialIds | None:
    """Look up BERT's special tokens, or else RoBERTa's. Return None if neither set is complete."""
    for tokens in (_BERT_SPECIAL_TOKENS, _ROBERTA_SPECIAL_TOKENS):
        ids = [tokenizer.token_to_id(token) for token in tokens]
        if None not in ids:
            return SpecialIds._make(ids)
    return None


def _named_special_ids(tokenizer: Tokenizer) -> SpecialIds:
    """Return the ids of the padding, unknown, start and end tokens, looked up by their names."""
    special_ids = _find_special_ids(tokenizer)
    assert special_ids is not None, "load_tokenizer has checked for them."
    return special_ids


def unknown_id(tokenizer: Tokenizer) -> int:
    """Return the id that the tokenizer gives to a piece that it does not know."""
    own_token = getattr(tokenizer.model, "unk_token", None)  # Not every kind of model names it.
    own_id = tokenizer.token_to_id(own_token) if own_token else None
    return _named_special_ids(tokenizer).unknown if own_id is None else own_id


def _own_special_ids(tokenizer: Tokenizer) -> SpecialIds:
    """Return the special tokens that the tokenizer itself puts around a text.

    Names are not enough: MPNet's vocabulary has [CLS] and [SEP], but it reads <s> and </s>.
    """
    named_ids = _named_special_ids(tokenizer)._replace(unknown=unknown_id(tokenizer))
    added_ids = tokenizer.encode("").ids
    if not added_ids:
        return named_ids
    if len(added_ids) != SPECIAL_TOKEN_COUNT:
        raise VqaError(
            "The tokenizer does not put one special token before a text and one after it. Choose "
            "a model like BERT or RoBERTa."
        )
    start, end = added_ids
    return named_ids._replace(start=start, end=end)


def pieces_in(tokenizer: Tokenizer, texts: Iterable[str]) -> list[int]:
    """Return the sorted ids of the special tokens and of every piece that occurs in the texts."""
    words = list({word for text in texts for word in text.split()})
    words += [f" {word}" for word in words]  # RoBERTa's pieces include the space before a word.
    ids = set(_own_special_ids(tokenizer))
    for encoding in tokenizer.encode_batch(words, add_special_tokens=False):
        ids.update(encoding.ids)
    return sorted(ids)


def length_remedy(token_limit: int) -> str:
    """Say what to do about text that has more tokens than a run's limit."""
    if token_limit >= MAX_TOKENS:
        return "Shorten the text."
    return f"Shorten the text, or train a run with --preset small, which reads {MAX_TOKENS:,}."


class WordPieces:
    """Turns text into rows of an embedding table that holds the given piece ids, or all if None.

    With `rules`, a text is read whole. Without them it is cut to `max_tokens`, as old runs need.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        pieces: list[int] | None,
        parser: Parser | None,
        max_tokens: int,
        rules: TextRules | None = None,
    ) -> None:
        """Give each of the tokenizer's ids in `pieces`, or all if None, an embedding row."""
        self.tokenizer = tokenizer
        self.parser = None if rules and rules.ignores_parses else parser
        self.cuts_text = rules is None
        self.max_tokens = rules.token_limit if rules else max_tokens
        self.special_ids = _own_special_ids(tokenizer) if rules else _named_special_ids(tokenizer)
        ids = range(tokenizer.get_vocab_size()) if pieces is None else pieces
        self.id_of_row = list(dict.fromkeys([self.special_ids.padding, *ids]))  # Row 0 is padding.
        self._row_of_id = {piece: row for row, piece in enumerate(self.id_of_row)}
        self.unknown_row = self._row_of_id[self.special_ids.unknown]
        self.cls_row = self._row_of_id[self.special_ids.start]
        self.sep_row = self._row_of_id[self.special_ids.end]
        self._cached_encode_text = lru_cache(maxsize=50_000)(self._encode_text)

    @property
    def row_count(self) -> int:
        return len(self.id_of_row)

    def rows(self, ids: Iterable[int]) -> list[int]:
        """Map piece ids to rows. A piece that has no row gets the row of the unknown token."""
        return [self._row_of_id.get(piece, self.unknown_row) for piece in ids]

    def _encode_text(self, text: str) -> EncodedText:
        """Encode a text without special tokens. With no parser, each piece governs itself."""
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        rows = self.rows(encoding.ids)
        if self.parser is None:
            return EncodedText(rows, list(range(len(rows))))
        return EncodedText(rows, piece_governors(encoding.offsets, self.parser(text).tolist()))

    def known_rows(self, text: str) -> list[int]:
        """Return the rows of a text's pieces, leaving out unknown pieces. No parse is needed."""
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        if self.cuts_text:
            ids = ids[: self.max_tokens]
        return [row for row in self.rows(ids) if row != self.unknown_row]

    def encode(self, question: str, option: str = "") -> EncodedText:
        """Encode "[CLS] question option [SEP]", and raise if that is more than `max_tokens`.

        An old run cuts the question instead, to no less than half of the room, and then the option.
        """
        question_text = self._cached_encode_text(question)
        option_text = (
            self._cached_encode_text(option) if option else EncodedText(rows=[], governors=[])
        )
        length = len(question_text.rows) + len(option_text.rows) + SPECIAL_TOKEN_COUNT
        if length > self.max_tokens and not self.cuts_text:
            raise VqaError(
                f'The text that begins "{question[:40]}" is too long: it needs {length:,} tokens, '
                f"and this model can read {self.max_tokens:,}. {length_remedy(self.max_tokens)}"
            )
        room = self.max_tokens - SPECIAL_TOKEN_COUNT
        question_room = max(room - len(option_text.rows), room // 2)
        question_length = min(len(question_text.rows), question_room)

        sequence = EncodedText([self.cls_row], [0])
        _append(sequence, question_text, question_length)
        _append(sequence, option_text, room - question_length)
        sequence.governors.append(len(sequence.rows))  # [SEP] governs itself, as [CLS] does.
        sequence.rows.append(self.sep_row)
        return sequence


def _append(sequence: EncodedText, text: EncodedText, max_pieces: int) -> None:
    """Append a text's first pieces to `sequence`. One whose governor is cut off governs itself."""
    offset = len(sequence.rows)
    sequence.rows.extend(text.rows[:max_pieces])
    sequence.governors.extend(
        offset + (governor if governor < max_pieces else position)
        for position, governor in enumerate(text.governors[:max_pieces])
    )
