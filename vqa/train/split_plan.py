"""Deciding how a data set's stored splits become a run's, so that what is scored is unseen.

To "carve" a split is to make it from a share of the training videos.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from vqa.common.console import format_count
from vqa.common.errors import VqaError, list_first_few
from vqa.tasks.settings import DataSettings
from vqa.train.video_identity import Identities, Identity

VAL_AS_TEST = "test_official_val"  # the name of a stored val split that is scored as a test
KEEP_ADVICE = "--set data.shared_videos=keep, which every report will show"


@dataclass
class SplitPlan:
    """How a run's splits are made from the stored ones. The run keeps this, to repeat them."""

    val_is_test: bool = False  # whether the stored val is scored, under the name VAL_AS_TEST
    dropped: dict[str, list[str]] = field(default_factory=dict)  # videos left out, by split
    carved: dict[str, list[str]] = field(default_factory=dict)  # videos taken from train, by split
    kept_shared: int = 0  # the number of scored or val videos that were also learned from


class SeenVideos(NamedTuple):
    """The hashes of the videos that a run, or an ancestor of it, has learned from."""

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()  # These chose its best epoch.

    def saw(self, video: Identity) -> bool:
        """Whether the run trained or validated on this video, given as its set of hashes."""
        return video.is_among(self.trained) or video.is_among(self.validated)

    def union(self, other: "SeenVideos") -> "SeenVideos":
        return SeenVideos(self.trained | other.trained, self.validated | other.validated)


def shuffle_key(name: str, seed: int) -> int:
    """A seeded hash. Sorting by it shuffles names in a way that their order cannot affect."""
    text = f"{seed} {name}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=7).digest())


def _names_among(videos: Mapping[str, Identity], others: Iterable[Identity]) -> list[str]:
    """The names of those `videos` whose content is also that of one of the `others`."""
    other_contents = set(others)
    return sorted(name for name, identity in videos.items() if identity in other_contents)


class SplitPlanner:
    """Makes one plan. `videos` holds each split's videos as they are after the steps so far."""

    def __init__(self, videos: Identities, settings: DataSettings, parent: SeenVideos) -> None:
        self.videos = {split: dict(named) for split, named in videos.items()}
        self.settings = settings
        self.parent = parent
        self.plan = SplitPlan()
        self.kept: set[Identity] = set()  # the shared videos that data.shared_videos=keep lets by

    def make_plan(self, *, has_labelled_test: bool, papers_score_val: bool) -> SplitPlan:
        """Plan a train split, a val split that chooses the epoch, and a test that has answers.

        `papers_score_val` says that the benchmark's papers report scores on its val split. To carve
        a split is to make it from a share of the training videos.
        """
        if "val" in self.videos and (papers_score_val or not has_labelled_test):
            self.videos[VAL_AS_TEST] = self.videos.pop("val")
            self.plan.val_is_test = True
        self._settle_overlaps()
        self._check_parent_has_not_seen_tests()
        if not (has_labelled_test or self.plan.val_is_test):
            self._carve_test()
        if not self.videos.get("val"):
            self._carve_val()
        self.plan.kept_shared = len(self.kept)
        return self.plan

    def _test_splits(self) -> list[str]:
        return [split for split in self.videos if split.startswith("test")]

    def _settle_overlaps(self) -> None:
        """Apply the setting `shared_videos` to videos that two splits have in common.

        A video leaks if it is in a test and in train or val, or in both val and train. The setting
        says whether to refuse it, to keep and count it, or to drop it from the split that is
        learned from.
        """
        pairs = [(learned, test) for test in self._test_splits() for learned in ("train", "val")]
        for learned, held_out in [*pairs, ("train", "val")]:
            if learned not in self.videos or held_out not in self.videos:
                continue
            shared = _names_among(self.videos[learned], self.videos[held_out].values())
            if not shared:
                continue
            if self.settings.shared_videos == "refuse":
                raise VqaError(
                    f"{held_out} is not unseen: it shares {format_count(len(shared), 'video')} "
                    f"with {learned} ({list_first_few(shared, 3)}), by name or as copies. Leave "
                    f"them out of {learned} with --set data.shared_videos=drop, or keep them with "
                    f"{KEEP_ADVICE}."
                )
            if self.settings.shared_videos == "keep":
                self.kept.update(self.videos[learned][name] for name in shared)
            else:
                self._drop(learned, shared)

    def _drop(self, split: str, names: list[str]) -> None:
        """Leave these videos out of a split, and refuse if no training video remains."""
        self.plan.dropped.setdefault(split, []).extend(names)
        for name in names:
            del self.videos[split][name]
        if not self.videos["train"]:
            raise VqaError(
                "Every training video is also in val or in a test, so dropping them leaves none. "
                f"Give each split its own videos, or use {KEEP_ADVICE}."
            )

    def _check_parent_has_not_seen_tests(self) -> None:
        """Refuse test videos that the parent, the run that `--init` starts from, learned from.

        Dropping them cannot undo that learning. With `shared_videos=keep`, they are only counted.
        """
        for split in self._test_splits():
            seen = [name for name, video in self.videos[split].items() if self.parent.saw(video)]
            if seen and self.settings.shared_videos != "keep":
                raise VqaError(
                    f"{split} is not unseen: the --init run learned from "
                    f"{format_count(len(seen), 'video')} of it "
                    f"({list_first_few(sorted(seen), 3)}). "
                    f"Start from another run, take them out of {split}, or use {KEEP_ADVICE}."
                )
            self.kept.update(self.videos[split][name] for name in seen)

    def _shuffled_training_videos(self, purpose: str) -> list[Identity]:
        """The distinct training videos in a seeded order. Copies come once, at their first name.

        `purpose` names the split that is to be taken from them, for the error message.
        """
        train = self.videos["train"]
        names = sorted(train, key=lambda name: shuffle_key(name, self.settings.split_seed))
        videos = list(dict.fromkeys(train[name] for name in names))
        if len(videos) < 2:
            raise VqaError(
                f"Too few different training videos to set a {purpose} split aside. Add more "
                "videos."
            )
        return videos

    def _holdout_count(self, videos: list[Identity]) -> int:
        return max(1, round(self.settings.holdout * len(videos)))

    def _carve_test(self) -> None:
        """Make a test split from a share of the training videos.

        It avoids videos that were seen by the parent, the run that `--init` starts from.
        """
        videos = self._shuffled_training_videos("test")
        count = self._holdout_count(videos)
        chosen = [video for video in videos if not self.parent.saw(video)][:count]
        if not chosen:
            if self.settings.shared_videos != "keep":
                raise VqaError(
                    "The --init run learned from all of these videos, so none is left for a test. "
                    f"Add a test split of other videos, or use {KEEP_ADVICE}."
                )
            chosen = videos[:count]
            self.kept.update(chosen)
        # The name `test` may belong to a stored split without answers.
        self._carve("test_carved" if "test" in self.videos else "test", chosen)

    def _carve_val(self) -> None:
        """Make a val split from a share of the training videos.

        If possible, it avoids those that the parent, the run that `--init` names, trained on.
        """
        videos = self._shuffled_training_videos("validation")
        # A video is a set of hashes, so `<=` asks whether the parent trained on it.
        untrained = [video for video in videos if not video.is_among(self.parent.trained)]
        self._carve("val", (untrained or videos)[: self._holdout_count(videos)])

    def _carve(self, split: str, chosen: list[Identity]) -> None:
        """Move the chosen videos, with all of their copies, from train to a new split."""
        names = _names_among(self.videos["train"], chosen)
        self.plan.carved[split] = names
        self.videos[split] = {name: self.videos["train"].pop(name) for name in names}


def plan_of_unrecorded_run(
    train_videos: Iterable[str],
    settings: DataSettings,
    *,
    val_is_test: bool,
    test_carved: bool,
    has_val: bool,
) -> SplitPlan:
    """Work out the splits of a run from an earlier release, which did not record them.

    That release shuffled the training videos by name, and took ("carved") first a test and then a
    val split from the front, if they were missing.
    """
    names = sorted(train_videos, key=lambda name: shuffle_key(name, settings.split_seed))
    plan = SplitPlan(val_is_test=val_is_test)
    for split, was_carved in (("test", test_carved), ("val", val_is_test or not has_val)):
        if was_carved:
            count = max(1, round(settings.holdout * len(names)))
            plan.carved[split] = sorted(names[:count])
            names = names[count:]
    return plan
