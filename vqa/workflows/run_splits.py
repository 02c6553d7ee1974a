"""The splits of one `vqa train`: a resumed run's own, or new ones whose tests are unseen."""

from vqa.common.errors import VqaError
from vqa.stores.features import tables
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.settings import DataSettings
from vqa.train import splits
from vqa.train.split_plan import SeenVideos, SplitPlan
from vqa.train.splits import Splits
from vqa.train.video_identity import Identities, identify_videos
from vqa.workflows import parents, resuming
from vqa.workflows.request import TrainingRequest


def _refuse_if_test_lies_elsewhere(store: Store, stored: Splits) -> None:
    """Raise if this data set has no test, while another in the store has a test but no train.

    The two probably belong together, and got different names from their files.
    """
    if stored.scored:  # the names of its test splits
        return
    record_kind = stored.by_split["train"].attributes["kind"]
    for other, other_splits in tables.datasets(store).items():
        test = other_splits.get("test")
        if test and test["kind"] == record_kind and "train" not in other_splits:
            raise VqaError(
                f"{stored.dataset} has no test split, and the data set {other} has a test but no "
                f"train. If they belong together, run `vqa extract --annotations "
                f"test={test['source']['name']} --dataset {stored.dataset}`. If not, train with "
                f"--dataset {stored.dataset}, which makes a test from its own videos."
            )


def _plan_to_resume(
    folder: RunFolder, store: Store, stored: Splits, settings: DataSettings
) -> SplitPlan | None:
    """If the folder's run has begun on these records and settings, return how it split them."""
    if not (folder.manifest_file.is_file() and resuming.has_progress(folder)):
        return None
    manifest = folder.manifest()
    same_tests = all(
        manifest.scored.get(split) == stored.fingerprints[split] for split in stored.scored
    )
    if (
        same_tests
        and DataSettings(**manifest.settings["data"]) == settings
        and parents.was_trained_on(manifest, store, stored.dataset)
    ):
        return splits.plan_of_run(folder, stored)
    return None


def _videos_learned_from(stored: Splits, plan: SplitPlan, videos: Identities) -> SeenVideos:
    """The hashes of the videos that a run with this plan trains and validates on."""
    by_split = splits.apply_plan(stored, plan).by_split

    def hashes_in(split: str) -> frozenset[str]:
        """The hashes of the videos in one of the run's splits."""
        # `videos` is by stored split, and a carved split's videos are stored in train.
        identities = videos["train" if split in plan.carved else split]
        names = by_split[split].columns["video"].values_in_use()
        return frozenset().union(*(identities[name].hashes_to_record() for name in names))

    return SeenVideos(trained=hashes_in("train"), validated=hashes_in("val"))


def _videos_seen_by_parent(
    parent: RunFolder | None, store: Store, stored: Splits, videos: Identities
) -> SeenVideos:
    """The videos that the `--init` run, or any run that it started from, has learned from.

    They come from that run's own record. If it trained on these very records, its splits are also
    worked out again, as an old run may have no such record.
    """
    if parent is None:
        return SeenVideos()
    seen = parents.recorded_videos(parent)
    manifest = parent.manifest()
    parent_subset = {key: manifest.settings["data"][key] for key in stored.subset_settings}
    same_subset = parent_subset == stored.subset_settings
    if same_subset and parents.was_trained_on(manifest, store, stored.dataset):
        seen = seen.union(_videos_learned_from(stored, splits.plan_of_run(parent, stored), videos))
    return seen


def choose_training_splits(
    request: TrainingRequest, store: Store, dataset: str, settings: DataSettings
) -> tuple[Splits, SeenVideos]:
    """Choose the run's splits: those that it began with if it resumes, or else new ones.

    Also returns the videos that it, or any run before it by `--init`, will have learned from.
    """
    stored = splits.read_with_train(store, dataset, settings)
    videos = identify_videos(store, stored.by_split)
    seen_by_parent = _videos_seen_by_parent(request.parent, store, stored, videos)
    plan = _plan_to_resume(request.folder(), store, stored, settings)
    if plan is None:
        if request.dataset is None and request.parent is None:
            _refuse_if_test_lies_elsewhere(store, stored)
        plan = splits.plan_new_run(stored, videos, settings, seen_by_parent)
    seen = seen_by_parent.union(_videos_learned_from(stored, plan, videos))
    return splits.apply_plan(stored, plan), seen


def choose_scoring_splits(
    store: Store, dataset: str, settings: DataSettings, name: str | None
) -> Splits:
    """The splits on which a model that needs no training is scored.

    That is the split with this `name`, or else those that a trained model is scored on.
    """
    if "train" in tables.splits(store, dataset):
        # Nothing is learned, so it does not matter if the splits share videos.
        chosen = splits.for_training(
            store, dataset, settings.model_copy(update={"shared_videos": "keep"})
        )
        chosen.plan.kept_shared = 0
    else:
        chosen = splits.as_stored(store, dataset, settings)
    if name:
        return chosen.only([splits.named_split(name, dataset, list(chosen.by_split))])
    return chosen.only(chosen.scored or list(chosen.by_split))
