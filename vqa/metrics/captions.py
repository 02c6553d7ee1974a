"""The AVSD challenge's scores of each dialogue's last reply, and exact match.

BLEU, METEOR, ROUGE-L and CIDEr are computed together, as they share the slow Java tokenizer.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vqa.metrics import java
from vqa.metrics.bleu import MAX_ORDER, bleu_counts, corpus_bleu
from vqa.metrics.caption_text import matches_exactly, normalize, tokenize, without_stop_words
from vqa.metrics.measurements import Judgement, Measurements, ScoringInput
from vqa.metrics.resampling import Statistic, bootstrap_interval, sum_over_count
from vqa.stores.runs.examples import Answer, Example

KEYS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider", "exact_match")
_MODEL = ""  # the name under which the model's replies are kept beside those of its controls
_CIDER_THAT_COUNTS_AS_RIGHT = 1.0
_COMMON_EXACT_MATCH_RATE = 0.25

References = Sequence[Sequence[str]]  # the references of each dialogue


class _VideoSums(NamedTuple):
    """A metric's sums with a row for each video, and the function that turns totals into it."""

    sums: np.ndarray
    statistic: Statistic

    def value(self) -> float:
        return float(self.statistic(self.sums.sum(0)))


class _TokenizedReplies(NamedTuple):
    replies: dict[str, list[str]]  # of the model and of each control
    references: References
    java_problem: str | None  # why the built-in tokenizer was used, if it was


def _as_reply(prediction: Answer) -> str | None:
    """Narrow the type of a dialogue's prediction, which is never an option's number."""
    return cast(str | None, prediction)


def _replies_by_source(examples: Sequence[Example]) -> dict[str, list[str | None]]:
    """Return the model's reply to every dialogue, and likewise each control's replies.

    A control is a baseline, such as the same model given another video.
    """
    replies = {_MODEL: [_as_reply(example["prediction"]) for example in examples]}
    for control in examples[0].get("controls", {}):
        replies[control] = [_as_reply(example["controls"][control]) for example in examples]
    return replies


def _tokenize_replies(
    replies: Mapping[str, Sequence[str | None]], references: References, stop_words: Sequence[str]
) -> _TokenizedReplies:
    """Remove stop words from the replies only, then tokenize replies and references in one call."""
    filtered = {
        source: [without_stop_words(text or "", stop_words) for text in texts]
        for source, texts in replies.items()
    }
    distinct_texts = sorted(set(chain(*filtered.values(), *references)))
    tokens, java_problem = tokenize(distinct_texts)
    return _TokenizedReplies(
        replies={source: [tokens[text] for text in texts] for source, texts in filtered.items()},
        references=[[tokens[text] for text in texts] for texts in references],
        java_problem=java_problem,
    )


def _score_each(
    scorer: Cider | Rouge, replies: Sequence[str], references: References
) -> np.ndarray:
    """Run one of pycocoevalcap's scorers, and return its score for each reply."""
    replies_by_index = {index: [reply] for index, reply in enumerate(replies)}
    _, scores = scorer.compute_score(dict(enumerate(references)), replies_by_index)
    return scores


def _cider_of_each(replies: Sequence[str], references: References) -> np.ndarray:
    """Return each reply's CIDEr, or zeros if all references are empty, where its scorer fails."""
    if not any(chain(*references)):
        return np.zeros(len(replies))
    return _score_each(Cider(), replies, references)


def _sum_by_video(rows: ArrayLike, video_indices: np.ndarray) -> np.ndarray:
    """Add up the rows that belong to the same video. The result has a row for each video."""
    sums = np.zeros((video_indices.max() + 1, np.shape(rows)[1]))
    np.add.at(sums, video_indices, rows)
    return sums


def _video_sums(
    replies: Sequence[str], references: References, exact: Sequence[bool], video_indices: np.ndarray
) -> dict[str, _VideoSums]:
    """Return what the bootstrap needs for BLEU, ROUGE-L, CIDEr and exact match, by metric.

    That is each video's summed counts, and the function that turns their totals into the score.
    `exact` says whether each reply equals a reference, and `video_indices` numbers each reply's
    video. METEOR is left out, as it cannot be split by video.
    """

    def mean_of(scores: ArrayLike) -> _VideoSums:
        # The ones add up to each video's number of replies.
        scores_and_ones = np.column_stack([scores, np.ones(len(replies))])
        return _VideoSums(_sum_by_video(scores_and_ones, video_indices), sum_over_count)

    counts = _sum_by_video(list(map(bleu_counts, replies, references)), video_indices)
    sums = {
        f"bleu{order}": _VideoSums(counts, partial(corpus_bleu, order=order))
        for order in range(1, MAX_ORDER + 1)
    }
    sums["rouge_l"] = mean_of(_score_each(Rouge(), replies, references))
    sums["cider"] = mean_of(_cider_of_each(replies, references))
    sums["exact_match"] = mean_of(exact)
    return sums


def _meteor_scores(tokenized: _TokenizedReplies) -> tuple[dict[str, float], list[str]]:
    """Return METEOR for the model and each control, or no scores and a note that says why."""
    if tokenized.java_problem:
        return {}, [
            f"{tokenized.java_problem}: METEOR is unavailable, and a built-in tokenizer replaces "
            "PTB (see docs/report.md). Install Java (openjdk) for the official scores."
        ]
    try:
        with java.start_meteor() as meteor:
            scores = {
                source: meteor.score(replies, tokenized.references)
                for source, replies in tokenized.replies.items()
            }
    except java.JavaUnavailable as error:
        return {}, [f"{error}, so METEOR is unavailable. Score again with more memory."]
    return scores, []


def score(split: ScoringInput) -> Measurements:
    """Compute BLEU, METEOR, ROUGE-L, CIDEr and exact match of a split's dialogue replies.

    Each source of replies is scored: the model, and each control (a baseline, such as the model
    given another video). Only the model gets intervals. A missing reply counts as empty.
    """
    examples = list(split.labelled_examples())
    references = [example["references"] for example in examples]
    replies = _replies_by_source(examples)
    tokenized = _tokenize_replies(replies, references, split.stop_words)
    meteor_scores, notes = _meteor_scores(tokenized)
    videos, video_indices = np.unique([item["video"] for item in examples], return_inverse=True)

    sums_by_source = {}
    values_by_source = {}
    for source, tokens in tokenized.replies.items():
        exact = list(map(matches_exactly, replies[source], references))
        sums = _video_sums(tokens, tokenized.references, exact, video_indices)
        values: dict[str, float | None] = {key: sums[key].value() for key in sums}
        values["meteor"] = meteor_scores.get(source)
        sums_by_source[source] = sums
        values_by_source[source] = {key: values[key] for key in KEYS}

    model_sums = sums_by_source[_MODEL]
    # This leaves only the controls in `values_by_source`.
    model_values = values_by_source.pop(_MODEL)
    cider_sums_and_counts = model_sums["cider"].sums.tolist()
    cider_by_video = dict(zip(videos.tolist(), cider_sums_and_counts, strict=True))
    scorer = {
        "tokenizer": "built-in" if tokenized.java_problem else "PTB",
        "stop_words": list(split.stop_words),
        "references": max(map(len, references)),
        "notes": notes,
    }
    return Measurements(
        values=model_values,
        intervals={key: bootstrap_interval(*sums) for key, sums in model_sums.items()},
        controls=values_by_source,
        by_video={"cider": cider_by_video},
        other_fields={"scorer": scorer},
    )


def _builtin_cider(
    replies: Sequence[str | None], references: References, stop_words: Sequence[str]
) -> np.ndarray:
    """Return each reply's CIDEr under the built-in tokenizer, which needs no Java."""
    return _cider_of_each(
        [normalize(without_stop_words(reply or "", stop_words)) for reply in replies],
        [[normalize(text) for text in texts] for texts in references],
    )


def judge(runs: Sequence[ScoringInput]) -> Judgement:
    """Give every reply of every run a CIDEr, and mark it right or wrong, for the HTML page.

    If each dialogue has one reference and some run often matches it exactly, only exact matches
    are right. Otherwise a high CIDEr is right too. One rule holds for all runs, so they compare.
    """
    references = [example["references"] for example in runs[0].labelled_examples()]
    cider_by_run = []
    exact_by_run = []
    for run in runs:
        replies = [_as_reply(example["prediction"]) for example in run.labelled_examples()]
        cider_by_run.append(_builtin_cider(replies, references, run.stop_words))
        exact_by_run.append(list(map(matches_exactly, replies, references)))
    cider = np.array(cider_by_run, np.float32)
    right = np.array(exact_by_run)

    has_single_references = all(len(texts) == 1 for texts in references)
    exact_matches_are_common = right.mean(1).max() > _COMMON_EXACT_MATCH_RATE
    is_free_form = not (has_single_references and exact_matches_are_common)
    if is_free_form:
        right |= cider >= _CIDER_THAT_COUNTS_AS_RIGHT
    return Judgement(
        scores=cider, right=right, confusions=[[] for _ in runs], is_free_form=is_free_form
    )
