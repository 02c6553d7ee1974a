"""Every example's outcome under every run of a test set: their tallies, and a sample to show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from vqa.datasets.records import clip_id
from vqa.metrics.accuracy import Example, accepts
from vqa.report.rows import Result

MOST_TYPES, MOST_CONFUSIONS = 40, 8
EACH_KIND = 5  # examples for every type and pair of runs, where there are as many
MOST_EXAMPLES, MOST_VIDEOS = 3000, 400  # that chance adds up to; those above are always there
CLOSE = 1.0  # the CIDEr from which a dialogue's answer counts as right


def _examples(result: Result) -> Iterator[Example]:
    folder = result["_folder"]
    lines = folder.lines(folder.examples_file(result["split"]))
    if result["records"] == "dialogues":  # Their order is not the same in every file.
        return iter(sorted((one for one in lines if one["references"]), key=lambda one: one["id"]))
    return (one for one in lines if one["answer"] is not None)


def clip_of(example: Example) -> str:
    return clip_id(example["video"], example.get("start"), example.get("end"))


def _types(example: Example) -> list[str]:
    """Its own types, or else its question's first word."""
    own = example.get("tags", {}).get("type") or example["question"].lower().split()[:1]
    return list(map(str, own))


def spelled(example: Example, answer: Any) -> Any:
    return example["options"][answer] if isinstance(answer, int) else answer


def _dialogue_scores(group: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """One rule says what is right for all runs, so that they can be compared."""
    from vqa.metrics.captions import each_cider, matches_exactly

    scores, exact = [], []
    for result in group:
        examples = list(_examples(result))
        scores.append(each_cider(examples, result["scorer"]["stop_words"]))
        exact.append([matches_exactly(one["prediction"], one["references"]) for one in examples])
    cider, right = np.array(scores, np.float32), np.array(exact)
    single = all(len(one["references"]) == 1 for one in examples) and right.mean(1).max() > 0.25
    return cider, right if single else right | (cider >= CLOSE)


def _question_scores(result: Result, right: np.ndarray) -> list[list[Any]]:
    """Fills `right`, and gives the commonest confusions."""
    wrong = Counter[tuple[str, str]]()
    for row, one in enumerate(_examples(result)):
        if accepts(one, one["prediction"]):
            right[row] = True
        else:
            wrong[spelled(one, one["answer"]), spelled(one, one["prediction"]) or "(none)"] += 1
    return [[*pair, n] for pair, n in wrong.most_common(MOST_CONFUSIONS)]


@dataclass
class Outcomes:
    """Shapes: R runs, N examples."""

    scores: np.ndarray  # (R, N)
    right: np.ndarray  # (R, N)
    videos: np.ndarray  # (N,) codes
    clips: np.ndarray  # (N,) codes
    types: dict[str, np.ndarray]  # rows, with "" for all
    confusions: list[list[Any]]

    @classmethod
    def of(cls, group: Sequence[Result], lead: Result) -> "Outcomes":
        videos, clips, codes, types = [], [], dict[str, int](), defaultdict(list)
        for row, example in enumerate(_examples(lead)):
            videos.append(codes.setdefault(example["video"], len(codes)))
            clips.append(codes.setdefault(clip_of(example), len(codes)))
            for kind in _types(example):
                types[kind].append(row)
        confusions: list[list[Any]] = [[] for _ in group]
        if lead["records"] == "dialogues":
            scores, right = _dialogue_scores(group)
        else:
            right = np.zeros((len(group), len(videos)), bool)
            confusions = list(map(_question_scores, group, right))
            scores = right.astype(np.float32)
        common = sorted(types, key=lambda kind: -len(types[kind]))[:MOST_TYPES]
        rows = {"": np.arange(len(videos))} | {kind: np.array(types[kind]) for kind in common}
        return cls(scores, right, np.array(videos), np.array(clips), rows, confusions)

    def tallies(self) -> Iterator[dict[str, Any]]:
        """For each type, what the page needs to compare any two runs.

        The covariance is of the runs' mean scores, with videos as the independent units.
        """
        for name, rows in self.types.items():
            scores, right = (
                self.scores[:, rows].astype(float),
                self.right[:, rows].astype(np.float32),
            )
            video, means = np.unique(self.videos[rows], return_inverse=True)[1], scores.mean(1)
            sums = np.stack(
                [np.bincount(video, own - mean) for own, mean in zip(scores, means, strict=True)]
            )
            count = sums.shape[1]
            covariance = sums @ sums.T / len(rows) ** 2 * count / max(1, count - 1)
            yield {
                "name": name,
                "count": len(rows),
                "videos": count,
                "means": means.round(6).tolist(),
                "covariance": [[float(f"{x:.6g}") for x in row] for row in covariance],
                "both": (right @ right.T).astype(int).tolist(),  # examples that two runs have right
            }

    def sample(self) -> list[int]:
        """Rows to show. Videos that are already shown are preferred, as each costs its frames."""
        generator, runs = np.random.default_rng(0), range(len(self.right))
        taken, shown = np.zeros(len(self.clips), bool), np.zeros(self.clips.max() + 1, bool)
        for rows in sorted(self.types.values(), key=len):
            rows = generator.permutation(rows)
            right = self.right[:, rows]
            kinds = [(right[a], ~right[b]) for a, b in permutations(runs, 2)]
            for one, other in [*kinds, *((own, own) for own in (*right, *~right))]:
                fitting = rows[one & other]
                if (lacking := EACH_KIND - taken[fitting].sum()) > 0:
                    fitting = fitting[~taken[fitting]]
                    picks = fitting[
                        np.argsort(~shown[self.clips[fitting]], kind="stable")[:lacking]
                    ]
                    taken[picks] = shown[self.clips[picks]] = True
        others = generator.permutation(np.unique(self.clips[~shown[self.clips]]))
        shown[others[: max(0, MOST_VIDEOS - shown.sum())]] = True
        rest = generator.permutation(np.flatnonzero(shown[self.clips] & ~taken))
        taken[rest[: max(0, MOST_EXAMPLES - taken.sum())]] = True
        return np.flatnonzero(taken).tolist()

    def shown(self, group: Sequence[Result], lead: Result) -> list[dict[str, Any]]:
        rows = self.sample()
        wanted = set(rows)

        def picked(result: Result) -> list[Example]:
            return [one for row, one in enumerate(_examples(result)) if row in wanted]

        said = [
            [one.get("said") or spelled(one, one["prediction"]) for one in picked(r)] for r in group
        ]
        shown = []
        for row, example, *answers in zip(rows, picked(lead), *said, strict=True):
            gold = example.get("references") or [
                example["answer"],
                *example.get("other_answers", ()),
            ]
            shown.append(
                {
                    **{key: example.get(key) or [] for key in ("history", "options")},
                    "id": example["id"],
                    "clip": clip_of(example),
                    "question": example["question"],
                    "answers": [spelled(example, one) for one in gold],
                    "types": _types(example),
                    "said": answers,
                    "right": self.right[:, row].astype(int).tolist(),
                }
            )
        return [shown[index] for index in np.random.default_rng(0).permutation(len(shown))]
