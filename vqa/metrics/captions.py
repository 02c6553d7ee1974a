"""The AVSD challenge's scores, over each dialogue's last turn."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import regex
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from vqa.common.errors import VqaError
from vqa.datasets.records import Dialogue, canonical_answer
from vqa.metrics import java
from vqa.metrics.accuracy import Example, span_fields
from vqa.metrics.reply_loss import add_reply_loss
from vqa.metrics.resampling import interval, ratio

METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider", "exact_match")
_CLITIC = re.compile(r"(?<=\w)(?=n't\b|'(?:s|m|d|re|ve|ll)\b)|(?<=\bcan)(?=not\b)")
# Unlike re's, regex's words hold combining marks.
_TOKEN = regex.compile(
    r"n't\b|'(?:s|m|d|re|ve|ll)\b|\w+(?:(?:[-/']|(?<=\d)[.,:](?=\d))\w+)*|[^\s\"]"
)


def dialogue_example(record: Dialogue, prediction: str | None) -> Example:
    return {
        "id": record.id,
        "video": record.video,
        "history": record.turns[:-1],
        "question": record.turns[-1][0],
        "references": record.references,
        "prediction": prediction,
        **span_fields(record),
    }


def plain_tokens(text: str) -> list[str]:
    """Close to the PTB tokenizer, for machines without Java."""
    return _TOKEN.findall(_CLITIC.sub(" ", canonical_answer(text)))


def _words(text: str) -> list[str]:
    return [token for token in plain_tokens(text) if token not in PUNCTUATIONS]


def matches_exactly(prediction: str | None, references: Iterable[str]) -> bool:
    """Letter case and punctuation aside."""
    return prediction is not None and _words(prediction) in map(_words, references)


def without_stop_words(text: str, stop_words: Sequence[str]) -> str:
    """Each stop word is a regular expression, so DSTC7's `.` takes every one-letter word."""
    try:
        kept = [w for w in text.split() if not any(re.fullmatch(stop, w) for stop in stop_words)]
    except re.error as error:
        raise VqaError(f"The stop word {error.pattern!r} is no regular expression.") from None
    return " ".join(kept)


def _tokenise(texts: Iterable[str]) -> tuple[dict[str, str], str | None]:
    """Each text's tokens, and why the official tokenizer was not used, if it was not."""
    listed, problem = list(texts), None
    try:
        tokens = java.ptb_tokens(listed)
    except java.JavaUnavailable as error:
        tokens, problem = list(map(plain_tokens, listed)), str(error)
    joined = (" ".join(token for token in one if token not in PUNCTUATIONS) for one in tokens)
    return dict(zip(listed, joined, strict=True)), problem


def _bleu_counts(hypothesis: str, references: Sequence[str]) -> list[int]:
    cooked = cook_test(hypothesis, cook_refs(references))
    length = cooked["testlen"]
    closest = min(cooked["reflen"], key=lambda other: (abs(other - length), other))
    return [length, closest, *cooked["correct"], *cooked["guess"]]


def _bleu(totals: np.ndarray, order: int) -> np.ndarray:
    """Corpus BLEU from summed counts, with the official scorer's guards against zero."""
    precisions = (totals[..., 2 : 2 + order] + 1e-15) / (totals[..., 6 : 6 + order] + 1e-9)
    lengths = (totals[..., 0] + 1e-15) / (totals[..., 1] + 1e-9)
    return precisions.prod(-1) ** (1 / order) * np.exp(np.minimum(0, 1 - 1 / lengths))


def _sums(
    said: list[str], references: list[list[str]], exact: list[bool], videos: np.ndarray
) -> dict[str, tuple[np.ndarray, Any]]:
    """For each metric but METEOR: sums by video, and the function of their totals that it is."""

    def by_video(rows: Any) -> np.ndarray:
        sums = np.zeros((videos.max() + 1, np.shape(rows)[1]))
        np.add.at(sums, videos, rows)
        return sums

    coco = dict(enumerate(references)), {index: [text] for index, text in enumerate(said)}
    counts = by_video(list(map(_bleu_counts, said, references)))
    has_words = any(map(any, references))  # CIDEr cannot run without one.
    each = {
        "rouge_l": Rouge().compute_score(*coco)[1],
        "cider": Cider().compute_score(*coco)[1] if has_words else np.zeros(len(said)),
        "exact_match": exact,
    }
    means = {k: (by_video(np.stack([v, np.ones(len(said))], 1)), ratio) for k, v in each.items()}
    return {f"bleu{n}": (counts, partial(_bleu, order=n)) for n in range(1, 5)} | means


def score_dialogues(examples: Sequence[Example], stop_words: Sequence[str]) -> dict[str, Any]:
    """A dialogue without a prediction is scored as an empty answer."""
    examples = [example for example in examples if example["references"]]
    answers = {"": [example["prediction"] for example in examples]}
    for name in examples[0].get("controls", {}):
        answers[name] = [example["controls"][name] for example in examples]
    filtered = {k: [without_stop_words(a or "", stop_words) for a in v] for k, v in answers.items()}
    given = [example["references"] for example in examples]
    texts = {text for group in (*filtered.values(), *given) for text in group}
    tokens, problem = _tokenise(sorted(texts))
    references = [[tokens[text] for text in group] for group in given]
    said = {name: [tokens[text] for text in group] for name, group in filtered.items()}

    notes, meteors = [], {}
    if problem:
        notes.append(
            f"{problem}: METEOR is unavailable, and a built-in tokenizer replaces PTB (see "
            "docs/report.md). Install Java (openjdk) for the official scores."
        )
    else:
        try:
            with java.meteor() as meteor:
                meteors = {name: meteor(group, references) for name, group in said.items()}
        except java.JavaUnavailable as error:
            notes.append(f"{error}: it is unavailable. Score again with more memory.")

    names, videos = np.unique([example["video"] for example in examples], return_inverse=True)
    sums, scores = {}, {}
    for name in answers:
        exact = list(map(matches_exactly, answers[name], given))
        sums[name] = _sums(said[name], references, exact, videos)
        found = {key: float(total(rows.sum(0))) for key, (rows, total) in sums[name].items()}
        scores[name] = {key: found.get(key, meteors.get(name)) for key in METRICS}
    result = {
        "examples": len(examples),
        "metrics": scores.pop(""),
        "intervals": {key: interval(*pair) for key, pair in sums[""].items()},
        "controls": scores,
        "scorer": {
            "tokenizer": "built-in" if problem else "PTB",
            "stop_words": list(stop_words),
            "references": max(map(len, given)),
            "notes": notes,
        },
        "by_video": dict(zip(names.tolist(), sums[""]["cider"][0].tolist(), strict=True)),
    }
    add_reply_loss(result, examples)
    return result


def each_cider(examples: Sequence[Example], stop_words: Sequence[str]) -> np.ndarray:
    """For sorting examples, with the built-in tokenizer."""
    given = {
        i: [" ".join(_words(text)) for text in one["references"]] for i, one in enumerate(examples)
    }
    said = (without_stop_words(one["prediction"] or "", stop_words) for one in examples)
    if not any(map(any, given.values())):
        return np.zeros(len(examples))
    return Cider().compute_score(
        given, {i: [" ".join(_words(text))] for i, text in enumerate(said)}
    )[1]
