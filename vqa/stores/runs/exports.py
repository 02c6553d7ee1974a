"""What an exported run holds in place of this machine's paths and of its videos' ids."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from vqa.common.files import json_digest
from vqa.stores.runs.json_files import Json
from vqa.stores.runs.manifests import RUN_FORMAT, Manifest, Parent, Results, Scores

_PLACEHOLDER_PREFIX = "./"  # A source that starts so is never looked for on the hub.
_BRACKETED_LIST = re.compile(r" \([^()]*\)")
_PLANNED_VIDEOS = ("dropped", "carved")  # the keys of a plan of splits that list videos


def is_placeholder(source: object) -> bool:
    """Return whether an exported run's source stands for a local file that was left behind."""
    return isinstance(source, str) and source.startswith(_PLACEHOLDER_PREFIX)


def pretrained_sources(manifest: Manifest, vocabulary: Json) -> dict[str, str]:
    """Return where each pretrained model of a run came from, by what it is used for."""
    sources = {
        f"{set_name} ({part})": source
        for set_name, recipe in manifest.recipes.items()
        for part, source in recipe.get("sources", {}).items()
        if isinstance(source, str)
    }
    for name, value in vocabulary.items():
        if _describes_model(name, value):
            sources[name] = value["source"]
    return sources


def _describes_model(name: str, value: object) -> bool:
    """Return whether an entry of a vocabulary pins a pretrained model."""
    return name != "spellings" and isinstance(value, dict) and "source" in value


class PathRemover:
    """Replaces each local path of a run by its last part."""

    def __init__(self, manifest: Manifest, vocabulary: Json) -> None:
        sources = pretrained_sources(manifest, vocabulary).values()
        local_sources = [source for source in sources if os.path.isabs(source)]
        # A setting has a path as the user typed it, which may be relative.
        self._paths = {*local_sources, manifest.store}
        for section in manifest.settings.values():
            for key, value in section.items():
                if not key.endswith("prompt") and _is_path(value, local_sources):
                    self._paths.add(value)
        if manifest.parent and _is_path(manifest.parent.run, local_sources):
            self._paths.add(manifest.parent.run)

    def in_sentence(self, text: str) -> str:
        for path in sorted(self._paths, key=len, reverse=True):
            if "/" in path:
                text = text.replace(path, PurePath(path).name)
        return text

    def in_values(self, value: Any) -> Any:
        """Replace each text that is a local path, however deep it lies in dicts, by ./NAME."""
        if isinstance(value, Mapping):
            return {key: self.in_values(item) for key, item in value.items()}
        if isinstance(value, str) and value in self._paths:
            return _PLACEHOLDER_PREFIX + PurePath(value).name
        return value

    def in_notes(self, notes: Iterable[str]) -> list[str]:
        """Also drop what notes have in brackets, which is where they list the ids of records."""
        return [_BRACKETED_LIST.sub("", self.in_sentence(note)) for note in notes]


def _is_path(value: object, local_sources: Iterable[str]) -> bool:
    """Return whether a setting's value names a local file, and not a model on the hub."""
    if not isinstance(value, str) or not value:
        return False
    if value.startswith(("/", "~/", "./", "../")):
        return True
    return "/" in value and any(source.endswith(f"/{PurePath(value)}") for source in local_sources)


def public_vocabulary(vocabulary: Json, paths: PathRemover) -> Json:
    return {
        name: paths.in_values(value) if _describes_model(name, value) else value
        for name, value in vocabulary.items()
    }


def public_manifest(manifest: Manifest, paths: PathRemover) -> Manifest:
    """Return the manifest of a run's export. The caller fills in its `files`."""
    parent = manifest.parent
    if parent:
        parent = Parent(run=PurePath(parent.run).name, weights_sha256=parent.weights_sha256)
    facts = {
        key: paths.in_sentence(value) if isinstance(value, str) else value
        for key, value in manifest.facts.items()
    }
    return manifest.model_copy(
        update={
            "vqa_run_version": RUN_FORMAT,
            "exported": True,
            "store": "features.zarr",  # where commands look for a store by default
            "settings": paths.in_values(manifest.settings),
            "changed": paths.in_values(manifest.changed),
            "recipes": paths.in_values(manifest.recipes),
            "notes": paths.in_notes(manifest.notes),
            "facts": facts,
            "parent": parent,
        }
    )


def _public_scores(scores: Scores) -> Scores:
    """Drop the quoted replies, and number the videos, whose sums a paired test still needs."""
    fields = scores.model_dump(exclude_unset=True, exclude={"unparsed_examples"})
    for name, sums in fields.items():
        if name.endswith("by_video") and sums:
            fields[name] = {f"#{number}": row for number, row in enumerate(sums.values(), 1)}
    return Scores(**fields)


def public_results(results: Results, paths: PathRemover) -> Results:
    return Results(
        training=results.training,
        splits=list(map(_public_scores, results.splits)),
        notes=paths.in_notes(results.notes),
    )


def public_inputs(inputs: Json) -> Json:
    """Return inputs.json with hashes alone, which still tell whether a video was seen."""
    public: Json = inputs | {"stamps": {}}
    if plan := inputs.get("splits"):
        public["splits"] = plan | {
            key: {split: sorted(map(json_digest, videos)) for split, videos in plan[key].items()}
            for key in _PLANNED_VIDEOS
            if key in plan
        }
    return public


def plan_with_video_names(plan: Json, videos: Iterable[str]) -> Json:
    """Turn the hashes in an exported run's plan of splits back into the names of these videos."""
    name_by_hash = {json_digest(video): video for video in videos}
    return plan | {
        key: {
            split: [name_by_hash[digest] for digest in digests if digest in name_by_hash]
            for split, digests in plan[key].items()
        }
        for key in _PLANNED_VIDEOS
        if key in plan
    }
