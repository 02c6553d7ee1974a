"""What `vqa predict` does with videos that the run has already learned from."""

from dataclasses import replace

from vqa.common.console import format_count
from vqa.common.errors import VqaError, list_first_few
from vqa.evaluate.loading import TrainedRun
from vqa.stores.features.store import Store
from vqa.train.split_plan import KEEP_ADVICE
from vqa.train.splits import Splits, is_about
from vqa.train.video_identity import identify_videos
from vqa.workflows import parents


def settle_seen_videos(run: TrainedRun, store: Store, splits: Splits) -> tuple[Splits, list[str]]:
    """Check the splits to predict for videos that the run has learned from.

    In a new test with answers, such videos are refused, dropped or kept, as data.shared_videos
    says. Any other split only gets a note: the run was scored on it before, it has no answers to
    score, or its name says that it is no test. Returns the splits, and the notes.
    """
    seen = parents.recorded_videos(run.folder)
    if not seen.trained:
        return splits, []
    policy = run.settings.data.shared_videos
    by_split = dict(splits.by_split)
    notes = []
    for split, videos in identify_videos(store, splits.by_split).items():
        table = by_split[split]
        is_new_test = (
            split.startswith("test")
            and table.attributes["labelled"] > 0
            and run.manifest.scored.get(split) != table.attributes["source"]["fingerprint"]
        )
        # A video is a set of hashes. For a new test, having validated on it counts as well.
        names = sorted(
            name
            for name, video in videos.items()
            if (seen.saw(video) if is_new_test else video.is_among(seen.trained))
        )
        if not names:
            continue
        count = format_count(len(names), "video")
        if not is_new_test or policy == "keep":
            notes.append(f"the run trained on {len(names):,} of these {split} videos")
        elif policy == "drop" and len(names) < len(videos):
            by_split[split] = table.take(~is_about(table, names))
            notes.append(f"data.shared_videos=drop took {count} out of {split}")
        else:
            drop_advice = "Leave them out with --set data.shared_videos=drop"
            first_remedy = drop_advice if len(names) < len(videos) else "Give other videos"
            raise VqaError(
                f"{split} is not unseen: the run learned from {count} of it "
                f"({list_first_few(names, 3)}). {first_remedy}, or score them with {KEEP_ADVICE}."
            )
    return replace(splits, by_split=by_split), notes
