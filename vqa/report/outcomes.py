"""How every run of a test set did on every example, and totals by question type, for the page.

Shapes: R runs, N labelled examples, V videos.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from vqa.datasets.records import clip_id
from vqa.metrics.measurements import Judgement, ScoringInput
from vqa.report.result import Result
from vqa.stores.runs.examples import Example, has_label, read_examples

MAX_TYPES = 40
ALL_TYPES = ""  # the name of the type that every example belongs to


def aligned_examples(result: Result) -> Iterator[Example]:
    """Yield a result's labelled examples, in an order that all runs of its test set share."""
    examples = filter(has_label, read_examples(result.folder, result.scores.split))
    if result.records == "dialogues":  # The files of one test set order its dialogues differently.
        return iter(sorted(examples, key=lambda example: example["id"]))
    return examples


def clip_of(example: Example) -> str:
    """Return the store's name for the example's video, or for its span of that video."""
    return clip_id(example["video"], example.get("start"), example.get("end"))


def question_types(example: Example) -> list[str]:
    """Return the example's `type` tags or, if it has none, the first word of its question."""
    types = example.get("tags", {}).get("type") or example["question"].lower().split()[:1]
    return list(map(str, types))


def judge_runs(results: Sequence[Result]) -> Judgement:
    """Have the headline metric score every example of every run, and mark it right or wrong."""
    runs = []
    for result in results:
        stop_words = (result.scores.scorer or {}).get("stop_words", ())
        runs.append(
            ScoringInput(read_examples=partial(aligned_examples, result), stop_words=stop_words)
        )
    metric = results[0].headline
    assert metric.headline is not None
    judge = resolve_name(metric.headline.judge)  # This imports a "module:function".
    return judge(runs)


@dataclass(frozen=True)
class ExampleIndex:
    """The video, the clip and the question types of each example of a test set."""

    videos: np.ndarray  # (N,) an integer code for each example's video
    clips: np.ndarray  # (N,) likewise for its clip
    rows_by_type: dict[str, np.ndarray]  # ALL_TYPES, and then the most common types

    @classmethod
    def read(cls, result: Result) -> "ExampleIndex":
        """Index a result's labelled examples by video, by clip and by question type."""
        codes: dict[str, int] = {}  # Each new name of a video or clip gets the next number.
        videos = []
        clips = []
        type_rows = defaultdict(list)
        for row, example in enumerate(aligned_examples(result)):
            videos.append(codes.setdefault(example["video"], len(codes)))
            clips.append(codes.setdefault(clip_of(example), len(codes)))
            for question_type in question_types(example):
                type_rows[question_type].append(row)
        rows_by_type = {ALL_TYPES: np.arange(len(videos))}
        commonest_first = sorted(type_rows, key=lambda name: -len(type_rows[name]))
        for name in commonest_first[:MAX_TYPES]:
            rows_by_type[name] = np.array(type_rows[name])
        return cls(videos=np.array(videos), clips=np.array(clips), rows_by_type=rows_by_type)


def _covariance_of_means(scores: np.ndarray, video_indices: np.ndarray) -> np.ndarray:
    """Return the (R, R) covariance of the runs' mean scores, with videos as the independent units.

    `scores` is (R runs, N examples), and `video_indices` numbers each example's video from 0.
    """
    residuals = scores - scores.mean(1, keepdims=True)
    video_sums = np.stack([np.bincount(video_indices, weights=run) for run in residuals])  # (R, V)
    video_count = video_sums.shape[1]
    example_count = scores.shape[1]
    # This is the cluster-robust estimate, with the correction V / (V - 1) for V videos.
    return video_sums @ video_sums.T / example_count**2 * video_count / max(1, video_count - 1)


def summarize_types(index: ExampleIndex, judgement: Judgement) -> Iterator[dict[str, Any]]:
    """For each question type, yield what the page needs to compare any two runs on that type.

    `judgement.scores` and `judgement.right` are (runs, examples).
    """
    for name, rows in index.rows_by_type.items():
        scores = judgement.scores[:, rows].astype(float)
        right = judgement.right[:, rows].astype(np.float32)
        videos, video_indices = np.unique(index.videos[rows], return_inverse=True)
        covariance = _covariance_of_means(scores, video_indices)
        yield {
            "name": name,
            "count": len(rows),
            "videos": len(videos),
            "means": scores.mean(1).round(6).tolist(),
            "covariance": [[float(f"{value:.6g}") for value in row] for row in covariance],
            "bothRight": (right @ right.T).astype(int).tolist(),  # (R, R) counts of examples
        }
