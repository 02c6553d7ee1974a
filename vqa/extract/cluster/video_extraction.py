"""Decoding one video, computing the features of its clips, and writing them to the store."""

from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

from vqa.common.errors import VideoError
from vqa.common.files import json_digest
from vqa.datasets.records import parse_clip_id
from vqa.extract.cluster import worker
from vqa.extract.cluster.messages import ExtractionJob, Outcome
from vqa.extract.inputs import DecodedClip, Input, why_refused
from vqa.extract.videos import Video, find_missing_features
from vqa.media import discover
from vqa.media.sampling import EmptySpan
from vqa.stores.features import ledger
from vqa.stores.features.attributes import is_video_file
from vqa.stores.features.kinds import Features
from vqa.stores.features.speech import Speech
from vqa.stores.features.store import Store, comparable_recipe

_MAX_QUEUED_WRITES = 2


class _Source(TypedDict):
    """What the store records about the file that features came from."""

    path: str
    stamp: list[int]
    sha256: str


class VideoExtraction:
    """The work on one video. Call `run`, and then `finish` whether or not `run` raised."""

    def __init__(self, job: ExtractionJob, store: Store, video: Video) -> None:
        """Prepare to extract one video, assuming at first that none of its features are stored."""
        self.job = job
        self.store = store
        self.video = video
        self.outcome = Outcome()
        # By clip id, the feature sets that are not written yet. What is left at the end has failed.
        self.unwritten = {clip: list(job.specs) for clip in video.clips}
        self._reasons: dict[tuple[str, str], str] = {}  # why a clip failed in a feature set
        self._clips_cut_short: set[str] = set()

    def run(self) -> None:
        """Compute and write the missing features, decoding the video as few times as possible."""
        self.unwritten = find_missing_features(
            self.store, self.job.specs, self.video, verify_checksums=True
        )
        missing_sets = {name for names in self.unwritten.values() for name in names}
        if not missing_sets:
            return
        set_names = [name for name in self.job.specs if name in missing_sets]
        networks = worker.get_networks(self.job)
        for group in networks.group_by_decoding_pass(set_names):
            try:
                self._extract_sets(group)
            except VideoError as error:
                if not self.unwritten:  # The video has been given up, and not only these sets.
                    raise
                for clip in self.unwritten:
                    self._fail(clip, group, str(error))

    def finish(self, error: str = "") -> Outcome:
        """Update the store's list of failures for each of the video's clips. Return the outcome.

        Unwritten features are recorded as failed: for their own reason, or else for `error`.
        """
        # No features are left to record the error against, so it is only reported.
        if error and not self.unwritten:
            return Outcome(failed={self.video.id: error})
        for clip in self.video.clips:
            failed_sets = self.unwritten.get(clip, [])
            if failed_sets:
                self._record_failure(clip, failed_sets, error)
            if self.store.node("failures", clip).exists():
                finished_sets = [name for name in self.job.specs if name not in failed_sets]
                ledger.clear_failure(self.store, clip, finished_sets)
        self.outcome.spans_cut_short = len(self._clips_cut_short)
        return self.outcome

    def _fail(self, clip: str, set_names: list[str], reason: str) -> None:
        """Note why the clip fails in these feature sets, unless there is a reason already."""
        for name in set_names:
            self._reasons.setdefault((clip, name), reason)

    def _record_failure(self, clip: str, failed_sets: list[str], error: str) -> None:
        """Put a clip's failures in the store and the outcome, naming the sets unless all failed."""
        sets_by_reason = defaultdict(list)
        for name in failed_sets:
            sets_by_reason[self._reasons.get((clip, name), error)].append(name)
        messages = []
        for reason, names in sets_by_reason.items():
            ledger.record_failure(self.store, clip, names, reason)
            all_sets_failed = len(names) == len(self.job.specs)
            messages.append(reason if all_sets_failed else f"for {' and '.join(names)}, {reason}")
        self.outcome.failed[clip] = " And ".join(messages)

    def _extract_sets(self, set_names: list[str]) -> None:
        """Decode the clips that these feature sets lack, and compute and write their features.

        A second thread writes each clip while the next is computed.
        """
        networks = worker.get_networks(self.job)
        # A companion file is hashed before it is read, so that an edit in between is noticed later.
        companions = {
            name: self.job.specs[name].companion_hash(self.video.path) for name in set_names
        }
        writes: deque[Future[None]] = deque()
        with ThreadPoolExecutor(1) as writer:
            for clip, decoded, source in self._decode_unchanged_file(set_names):
                if isinstance(decoded, EmptySpan):
                    self._fail_empty_span(clip, set_names, decoded)
                    continue
                features = networks(self._inputs_to_compute(clip, decoded))
                provenance = {
                    "source": source,
                    "precision": networks.precision,
                    "decoder": decoded.decoder,
                }
                writes.append(
                    writer.submit(self._write_clip, clip, features, provenance, companions)
                )
                if decoded.cut_short:
                    self._clips_cut_short.add(clip)
                if len(writes) > _MAX_QUEUED_WRITES:
                    writes.popleft().result()  # Waiting keeps features from piling up in memory.
            for write in writes:
                write.result()  # Raises the error of a write that failed.

    def _decode_unchanged_file(
        self, set_names: list[str]
    ) -> Iterator[tuple[str, DecodedClip | EmptySpan, _Source]]:
        """Yield each decoded clip with its id and source, and fail if the file changes meanwhile.

        The file is hashed, and the features of its older versions are deleted, only once its
        first clip has decoded. A file that cannot be decoded therefore deletes nothing.
        """
        path = self.video.path
        stamp_at_start = discover.change_stamp(path) if path.exists() else None
        source = None
        for clip, decoded in self._decode_missing_clips(set_names):
            if source is None:
                source = _describe_source(path)
                self._delete_stale_features(source)
            # A folder of frames is stamped only once, as that reads the status of every picture.
            stamp = discover.change_stamp(path) if path.is_file() else source["stamp"]
            if stamp != stamp_at_start:
                raise VideoError("it changed while it was read. Run again once it is complete.")
            yield clip, decoded, source

    def _decode_missing_clips(
        self, set_names: list[str]
    ) -> Iterator[tuple[str, DecodedClip | EmptySpan]]:
        """Yield the id and inputs of each clip that one of the sets lacks.

        The whole video, if it is wanted, takes one pass, and all the spans take another.
        """
        networks = worker.get_networks(self.job)
        path = self.video.path
        missing = {
            clip: span
            for clip, span in self.video.clips.items()
            if any(name in self.unwritten.get(clip, []) for name in set_names)
        }
        # The clip that is the whole video has the video's own id.
        if self.video.id in missing:
            no_spans = None
            for _, decoded in networks.decode_clips(path, set_names, no_spans, self.job.deadline):
                yield self.video.id, decoded
        span_by_clip = {clip: span for clip, span in missing.items() if span is not None}
        if span_by_clip:
            clips, spans = list(span_by_clip), list(span_by_clip.values())
            for index, decoded in networks.decode_clips(path, set_names, spans, self.job.deadline):
                yield clips[index], decoded

    def _delete_stale_features(self, source: _Source) -> None:
        """Delete, from every extracted set, this video's features that came from another file.

        If the video was new when the job was planned, such features are another job's, and stay.
        """
        clips = dict.fromkeys([self.video.id, *self.video.clips])
        for name in self.store.sets():
            for clip in clips:
                stored_source = (self.store.attributes(name, clip) or {}).get("source")
                if not stored_source or not is_video_file(stored_source):
                    continue
                if stored_source["sha256"] == source["sha256"]:
                    continue
                if self.video.is_new and stored_source["path"] != source["path"]:
                    self.unwritten.clear()  # No failure may be recorded under the other's id.
                    raise VideoError(
                        "another job has just stored another video under its name. Run this again."
                    )
                self.store.remove(self.store.node(name, clip))

    def _fail_empty_span(self, clip: str, set_names: list[str], empty_span: EmptySpan) -> None:
        """Mark a span that lies outside the video as failed, naming the row that asks for it."""
        _, span = parse_clip_id(clip)
        file_and_row = self.video.spans[span]
        self._fail(clip, set_names, f"{file_and_row}: {empty_span.reason} Mend that row.")

    def _inputs_to_compute(self, clip: str, decoded: DecodedClip) -> dict[str, Input]:
        """Return the decoded input of each feature set that still lacks the clip, by set name.

        A set is left out, and the clip marked as failed, if the clip needed a way of decoding, such
        as HDR tone mapping, that is newer than the set.
        """
        inputs = {}
        for name, set_input in decoded.inputs.items():
            if name not in self.unwritten[clip]:
                continue
            recipe = self.job.specs[name].recipe
            if reason := why_refused(name, recipe.lacking_rules, decoded):
                self._fail(clip, [name], reason)
            else:
                inputs[name] = set_input
        return inputs

    def _write_clip(
        self,
        clip: str,
        features_by_set: dict[str, Features],
        provenance: dict[str, Any],
        companions: dict[str, str | None],
    ) -> None:
        """Write a clip's features to their sets, and count the clip once no set lacks it.

        `companions` has, for each set, the hash of the video's companion file or None.
        """
        for name, features in features_by_set.items():
            recipe = self.job.specs[name].stored_recipe()
            # Each clip records a hash of the settings that it was extracted with.
            set_provenance = provenance | {"recipe": json_digest(comparable_recipe(recipe))}
            if companions[name]:
                set_provenance["source"] = provenance["source"] | {"companion": companions[name]}
            if isinstance(features, Speech):
                set_provenance["decoder"] = features.origin
            self.store.write(name, clip, features, set_provenance)
            self.unwritten[clip].remove(name)
        if not self.unwritten[clip]:
            self.outcome.written += 1


def _describe_source(path: Path) -> _Source:
    """Return a video file's path, change stamp and hash."""
    try:
        return {
            "path": str(path),
            "stamp": discover.change_stamp(path),
            "sha256": discover.content_hash(path),
        }
    except OSError as error:
        raise VideoError(f"it cannot be read ({error.strerror}).") from None
