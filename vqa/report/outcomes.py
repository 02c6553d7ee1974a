"""How every run of a test set did on every example, and the examples' question types.

Shapes: R runs, N labelled examples, V videos.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name

import numpy as np

from vqa.datasets.records import canonical_answer, clip_id, strip_point_zero
from vqa.metrics.measurements import Judgement, ScoringInput
from vqa.metrics.resampling import MIN_VIDEOS
from vqa.report.result import Result
from vqa.stores.runs.examples import Answer, Example, has_label, read_examples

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


@dataclass(frozen=True)
class RunAnswers:
    """Which answer each run gave to each example, and how sure it was."""

    codes: np.ndarray  # (R, N) integers, which are equal where the answers are the same
    confidences: np.ndarray  # (R, N), NaN where a run gave none

    @classmethod
    def read(cls, results: Sequence[Result]) -> "RunAnswers":
        """Read the labelled examples of each result once."""
        code_by_answer: dict[Answer, int] = {}
        codes = []
        confidences = []
        for result in results:
            run_codes = []
            run_confidences = []
            for example in aligned_examples(result):
                answer = _comparable(example["prediction"])
                run_codes.append(code_by_answer.setdefault(answer, len(code_by_answer)))
                run_confidences.append(example.get("confidence"))
            codes.append(np.array(run_codes, np.int32))
            confidences.append(np.array(run_confidences, float))  # None becomes NaN.
        return cls(codes=np.stack(codes), confidences=np.stack(confidences))


def _comparable(answer: Answer) -> Answer:
    """Normalise an answer, so that those which would be marked alike are equal."""
    return strip_point_zero(canonical_answer(answer)) if isinstance(answer, str) else answer
