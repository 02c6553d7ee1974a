"""Upgrades what earlier releases wrote, so that the rest of vqa knows only the newest formats.

Each function takes JSON whose checksum has been verified, and returns it as the newest format
would hold it. Reading never changes a file, as a store or a run may be read-only. Stored
fingerprints, recipes and digests are never changed, because runs contain hashes of them.

A store of the newest format may still hold nodes that an earlier format wrote. So a node is
recognised as old by the keys that it lacks, and not by its store's version.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from vqa.common.files import json_digest
from vqa.datasets.records import Question, Record
from vqa.media.reading_rules import rules_lacking
from vqa.stores.runs import earlier_settings

Json = dict[str, Any]

# What an earlier release recorded as the `decoder` of an HDR video in a set of store format 1.
NOT_TONE_MAPPED = "pyav, HDR read as SDR"

# Up to run format 3, these notes were the only record of what they say.
_NOTE_TEST_CARVED = "test carved from train by video"
_NOTE_INPUTS_UNKNOWN = "it began under run format 1, so which features it read is unknown"
_NOTE_CODE_CHANGED = "its model's code changed while it trained"


# Stores


def upgrade_failure(entry: Json) -> Json:
    """Upgrade a ledger entry. Store format 1 gave all of a video's failed sets one reason."""
    if "reasons" in entry:
        return {"reasons": entry["reasons"]}
    return {"reasons": dict.fromkeys(entry["features"], entry["reason"])}


def upgrade_split_attributes(attributes: Json, dataset: str) -> Json:
    """Upgrade a stored split's attributes.

    Store format 1 had no optional fields. It did not record the benchmark either, but it named
    each official data set after its benchmark.
    """
    benchmark = dataset if attributes.get("official") else None
    return attributes | {
        "benchmark": attributes.get("benchmark", benchmark),
        "fields": attributes.get("fields", []),
    }


def may_lack_fields(attributes: Mapping[str, Any]) -> bool:
    """Return whether a stored split may lack fields, such as spans, that its file has.

    Store format 1, whose sources have no `content` key, ignored such columns in a user's sheet.
    """
    return "content" not in attributes["source"] and not attributes["official"]


def needs_store_format_2(record: Record) -> bool:
    """Return whether a record has a span, a folder in its video's name, or several answers."""
    has_other_answers = isinstance(record, Question) and bool(record.other_answers)
    return record.start is not None or "/" in record.video or has_other_answers


def annotation_fingerprint(file_digest: str, *, needs_format_2: bool) -> str:
    """Return the fingerprint to store for an annotation file, given its digest.

    Store format 1 used the digest itself, and old runs hash that. So the fingerprint differs from
    the digest only if the file has records that format 1 would have read differently.
    """
    return json_digest([file_digest, 2]) if needs_format_2 else file_digest


def possible_fingerprints(file_digest: str) -> list[str]:
    """Return the fingerprints that an annotation file may be stored under, the newest first."""
    return [
        annotation_fingerprint(file_digest, needs_format_2=True),
        annotation_fingerprint(file_digest, needs_format_2=False),
    ]


def recipe_for_merged_set(recipes: Sequence[Json]) -> Json:
    """Choose the recipe for a new set that is merged from sets with these equivalent recipes.

    It is the oldest, since the merged set must not claim a reading rule that one of them lacks.
    """
    return max(recipes, key=lambda recipe: len(rules_lacking(recipe)))


# Runs


def run_files_have_checksums(run_format: object) -> bool:
    """Return whether run.json and results.json must carry a checksum. Run format 2 added it."""
    return run_format != 1


def tensor_file_has_checksum(header: Mapping[str, str], metadata: Mapping[str, Any]) -> bool:
    """Return whether a tensor file was written with a checksum, which run format 2 added.

    Either of two keys shows that, so damage to one key cannot turn the check off.
    """
    return "checksum" in header or "checked" in metadata


def upgrade_manifest(manifest: Json, read_vocabulary: Callable[[], Json] = dict) -> Json:
    """Upgrade run.json. `read_vocabulary` is called only for a run of format 1."""
    run_format = manifest["vqa_run_version"]
    if run_format < 2:
        manifest = _manifest_1_to_2(manifest, read_vocabulary())
    if run_format < 3:
        manifest = _manifest_2_to_3(manifest)
    if run_format < 4:
        manifest = _manifest_3_to_4(manifest)
    if run_format < 5:
        manifest = _manifest_4_to_5(manifest)
    return manifest


def _manifest_1_to_2(manifest: Json, vocabulary: Json) -> Json:
    """Add the keys that run format 1 lacks. It had only two models and two feature sets."""
    feature_sets = [name for name in ("grids", "objects") if name in manifest["recipes"]]
    return manifest | {
        "records": "dialogues" if manifest["model"] == "scga" else "questions",
        "records_digest": None,
        "features": {name: name for name in feature_sets},
        "changed": _settings_changed_in_format_1(manifest),
        "facts": {"captions": vocabulary["captions"]} if "captions" in vocabulary else {},
        "inputs": None,
    }


def _settings_changed_in_format_1(manifest: Json) -> Json:
    """Return the settings of a format 1 run that differ from its preset, by dotted name."""
    model = manifest["model"]
    preset = earlier_settings.FORMAT_1_PRESETS[model, manifest["preset"]]
    defaults = {
        "model": earlier_settings.FORMAT_1_MODEL_DEFAULTS[model],
        **earlier_settings.FORMAT_1_SHARED_DEFAULTS,
    }
    changed = {}
    for section, section_defaults in defaults.items():
        preset_values = section_defaults | preset.get(section, {})
        for key, value in manifest["settings"][section].items():
            if key in preset_values and value != preset_values[key]:
                changed[f"{section}.{key}"] = value
    return changed


def _manifest_2_to_3(manifest: Json) -> Json:
    """Add what run format 3 introduced: the preset's version, and the architecture settings."""
    model_settings = manifest["settings"].get("model", {})
    if manifest["model"] == "dsr":
        model_settings = earlier_settings.DSR_BEFORE_FORMAT_3 | model_settings
    elif manifest["model"] == "scga" and model_settings.get("language_model"):
        model_settings = earlier_settings.SCGA_BEST_BEFORE_FORMAT_3 | model_settings
    settings = manifest["settings"] | {"model": model_settings}
    return manifest | {"preset_version": 1, "settings": settings}


def _manifest_3_to_4(manifest: Json) -> Json:
    """Turn the notes that code depended on into the fields that run format 4 has for them."""
    notes = manifest["notes"]
    # "inputs" is a digest of the features that the run read. A blind run reads none.
    lacks_inputs = manifest.get("inputs") is None and not manifest["blind"]
    return manifest | {
        "vqa_run_version": 4,
        "preset_version": manifest.get("preset_version", 1),
        "facts": manifest.get("facts") or {},
        "test_carved": _NOTE_TEST_CARVED in notes,
        "inputs_unknown": lacks_inputs or _NOTE_INPUTS_UNKNOWN in notes,
        "code_changed": _NOTE_CODE_CHANGED in notes,
        "notes": [note for note in notes if note not in (_NOTE_INPUTS_UNKNOWN, _NOTE_CODE_CHANGED)],
    }


def _manifest_4_to_5(manifest: Json) -> Json:
    """Add the settings of DSR's backbone, which run format 5 introduced."""
    if manifest["model"] != "dsr":
        return manifest
    model_settings = earlier_settings.DSR_BEFORE_FORMAT_5 | manifest["settings"]["model"]
    return manifest | {"settings": manifest["settings"] | {"model": model_settings}}


def upgrade_evaluation(evaluation: Json) -> Json:
    """Upgrade evaluation.json, which holds a copy of its run's manifest."""
    return evaluation | {"manifest": upgrade_manifest(evaluation["manifest"])}


def upgrade_results(
    results: Json, dataset: str, read_examples: Callable[[str], Iterable[Json]]
) -> Json:
    """Upgrade results.json. Format 1 named no benchmark, and had no digest of the examples."""
    from vqa.stores.runs.examples import content_digest  # Opening a store must not load runs' code.

    splits = []
    for scores in results["splits"]:
        source = {"benchmark": dataset, **scores["source"]}
        if "content" not in source:  # the digest of the questions and their right answers
            stop_words = scores.get("scorer", {}).get("stop_words")
            source["content"] = content_digest(read_examples(scores["split"]), stop_words)
        splits.append(scores | {"source": source})
    return results | {"splits": splits}


def upgrade_vocabulary(model: str, vocabulary: Json) -> Json:
    """Upgrade vocabulary.json.

    SCGA of run format 1 split words at combining marks, and must go on reading text that way.
    """
    if model == "scga" and "words" in vocabulary and "spellings" not in vocabulary:
        return vocabulary | {"spellings": {}, "splits_at_combining_marks": True}
    return vocabulary


def ended_without_training_file(file_names: Iterable[str]) -> bool:
    """Return whether a run with these files had finished training, though it has no training.json.

    Run format 1 had no such file. Its weights were final once it had begun to predict.
    """
    names = set(file_names)
    return {"weights.safetensors", "predictions"} <= names and "checkpoint.safetensors" not in names


def training_from_log(log: Iterable[Json], summary: Json | None) -> Json | None:
    """Rebuild training.json for a run of format 1. Return None if the log has no validation.

    `summary` is the `training` key of the run's results, or None if the run is not finished.
    """
    from vqa.stores.runs.manifests import validation_scores  # This loads pydantic, which is slow.

    epochs = [line for line in log if "val_loss" in line]
    if not epochs:
        return None
    # The best epoch has the highest accuracy, and then the lowest loss.
    best = max(epochs, key=lambda line: (line.get("val_accuracy", 0), -line["val_loss"]))
    if summary is None:
        last = epochs[-1]
        summary = {"steps": last["step"], "epochs": last["epoch"], "best_epoch": best["epoch"]}
    return summary | {"validation": validation_scores(best)}


def are_training_records(
    fingerprints: Sequence[str | None], records_digest: str | None, data_digest: str
) -> bool:
    """Return whether a run trained on the train and val files that have these fingerprints.

    The two digests are the run's `records_digest` and `data`. Run format 1 kept only `data`, which
    also covers the records that lacked a video, so it matches only if there were none.
    """
    if json_digest(list(fingerprints)) == records_digest:
        return True
    return json_digest([*fingerprints, {}]) == data_digest
