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
from vqa.metrics.resampling import MIN_VIDEOS
from vqa.report.result import Result
from vqa.stores.runs.examples import Example, has_label, read_examples

MAX_TYPES = 40
RARE_TYPES = "rare types, pooled"
ALL_TYPES = ""  # the name of the type that every example belongs to


def aligned_examples(result: Result) -> Iterator[Example]:
    """Yield a result's labelled examples, in an order that all runs of its test set share."""
    examples = filter(has_label, read_examples(result.folder, result.scores.split))
    if result.records == "dialogues":  # The files of one test set order its dialogues differently.
        return iter(sorted(examples, key=lambda example: example["id"]))
    if result.reordering:
        in_own_order = list(examples)
        return (in_own_order[row] for row in result.reordering.rows.tolist())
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


def _pool_rare_types(
    rows_by_type: dict[str, list[int]], videos: np.ndarray, max_types: int
) -> dict[str, str]:
    """Map each type to itself or, if it has too few videos or too low a rank, to RARE_TYPES."""
    commonest_first = sorted(rows_by_type, key=lambda name: -len(rows_by_type[name]))
    common = [
        name for name in commonest_first if len(set(videos[rows_by_type[name]])) >= MIN_VIDEOS
    ]
    shown_names = {name: name for name in common[:max_types]}
    rare = [name for name in commonest_first if name not in shown_names]
    # Pooling a single type would only hide its name.
    return shown_names | {name: RARE_TYPES if len(rare) > 1 else name for name in rare}


@dataclass(frozen=True)
class ExampleIndex:
    """The video, the clip and the question types of each example of a test set."""

    videos: np.ndarray  # (N,) an integer code for each example's video, in the order of their names
    clips: np.ndarray  # (N,) likewise for its clip
    rows_by_type: dict[str, np.ndarray]  # ALL_TYPES, the most common types, and then RARE_TYPES

    @classmethod
    def read(cls, result: Result, max_types: int = MAX_TYPES) -> "ExampleIndex":
        """Index a result's labelled examples by video, by clip and by question type."""
        video_names = []
        clip_names = []
        spellings: dict[str, str] = {}  # Types that differ only in letter case count as one.
        type_rows = defaultdict(list)
        for row, example in enumerate(aligned_examples(result)):
            video_names.append(example["video"])
            clip_names.append(clip_of(example))
            for name in question_types(example):
                type_rows[spellings.setdefault(name.casefold(), name)].append(row)
        _, videos = np.unique(np.array(video_names, object), return_inverse=True)
        _, clips = np.unique(np.array(clip_names, object), return_inverse=True)
        pooled_rows = defaultdict(list, {ALL_TYPES: list(range(len(videos)))})
        for name, shown_name in _pool_rare_types(type_rows, videos, max_types).items():
            pooled_rows[shown_name] += type_rows[name]
        rows_by_type = {name: np.unique(rows) for name, rows in pooled_rows.items()}
        return cls(videos=videos, clips=clips, rows_by_type=rows_by_type)

    def sums_by_video(self, scores: np.ndarray, type_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Add up (R, N) scores over one type's examples. Return (R, V) sums and (V,) counts."""
        rows = self.rows_by_type[type_name]
        _, video_indices = np.unique(self.videos[rows], return_inverse=True)
        sums = np.stack([np.bincount(video_indices, weights=run[rows]) for run in scores])
        return sums, np.bincount(video_indices)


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
