"""DSR's text: BERT's word pieces, and each piece's governor by the paper's subword rule."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from vqa.common.errors import VqaError
from vqa.tasks.base import Parser

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]"), ("<pad>", "<unk>", "<s>", "</s>")


def piece_governors(spans: Sequence[tuple[int, int]], words: Sequence[Sequence[int]]) -> list[int]:
    """A piece points to its word's next piece; a word's last, to its governor's last.

    `spans` are the pieces' characters and `words` the parse. The two may cut the text differently.
    """
    word_starts, piece_starts = [word[0] for word in words], [start for start, _ in spans]
    owner = [max(0, bisect_right(word_starts, start) - 1) for start in piece_starts]
    governors = []
    for piece, word in enumerate(owner):
        head = words[word][2]
        last = bisect_left(piece_starts, words[head][1]) - 1
        if owner[piece + 1 : piece + 2] == [word]:
            governors.append(piece + 1)
        elif head == word or last < 0 or spans[last][1] <= words[head][0]:
            governors.append(piece)  # A root, or a governor that the tokenizer dropped.
        else:
            governors.append(last)
    return governors


def load_tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:
        raise VqaError(f"{path} is not a tokenizer ({error}). Copy it again.") from error
    if not _special_ids(tokenizer):
        raise VqaError(f"{path} is not a tokenizer like BERT's or RoBERTa's. Choose another model.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # A "[SEP]" in a question is just text.
    return tokenizer


def _special_ids(tokenizer: Tokenizer) -> list[int]:
    found: Any = (list(map(tokenizer.token_to_id, names)) for names in _SPECIAL)
    return next((ids for ids in found if None not in ids), [])


def pieces_in(tokenizer: Tokenizer, texts: Iterable[str]) -> list[int]:
    """The special pieces and those of the texts: all that a model from scratch can learn."""
    words = list({word for text in texts for word in text.split()})
    used = {i for one in tokenizer.encode_batch(words, add_special_tokens=False) for i in one.ids}
    return sorted(used.union(_special_ids(tokenizer)))


class WordPieces:
    def __init__(
        self, tokenizer: Tokenizer, pieces: list[int] | None, parser: Parser | None, max_tokens: int
    ) -> None:
        self.tokenizer, self.parser, self.max_tokens = tokenizer, parser, max_tokens
        kept = range(tokenizer.get_vocab_size()) if pieces is None else pieces
        self.pieces = list(dict.fromkeys([_special_ids(tokenizer)[0], *kept]))  # Row 0 is padding.
        self.rows = {piece: row for row, piece in enumerate(self.pieces)}
        _, self.unknown, self.first, self.last = (self.rows[i] for i in _special_ids(tokenizer))
        self._text = lru_cache(maxsize=50_000)(self._encode_text)

    def _encode_text(self, text: str) -> tuple[list[int], list[int]]:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        ids = [self.rows.get(piece, self.unknown) for piece in encoding.ids]
        if self.parser is None:
            return ids, list(range(len(ids)))
        return ids, piece_governors(encoding.offsets, self.parser(text).tolist())

    def known_rows(self, text: str) -> list[int]:
        """The rows of a text's pieces, without the unknown ones. It needs no parse."""
        pieces = self.tokenizer.encode(text, add_special_tokens=False).ids[: self.max_tokens]
        rows = (self.rows.get(piece, self.unknown) for piece in pieces)
        return [row for row in rows if row != self.unknown]

    def encode(self, question: str, option: str = "") -> tuple[list[int], list[int]]:
        """[CLS] question option [SEP], and the governors. The option keeps its room."""
        room = self.max_tokens - 2
        parts = [self._text(question), self._text(option) if option else ([], [])]
        asked = min(len(parts[0][0]), max(room - len(parts[1][0]), room // 2))
        ids, governors = [self.first], [0]
        for (pieces, heads), limit in zip(parts, (asked, room - asked), strict=True):
            start = len(ids)
            ids += pieces[:limit]
            governors += [start + (h if h < limit else i) for i, h in enumerate(heads[:limit])]
        return [*ids, self.last], [*governors, len(ids)]
