"""Upgrades what earlier releases wrote, so that the rest of vqa knows only the newest formats.

Each function takes JSON whose checksum has been verified, and returns it as the newest format
would hold it. Reading never changes a file, as a store or a run may be read-only. Stored
fingerprints and digests are never computed again, because runs contain hashes of them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from vqa.common.files import digest
from vqa.stores.runs import earlier_settings
from vqa.stores.runs.examples import content_digest
from vqa.stores.runs.manifests import RUN_FORMAT, validation_scores

Json = dict[str, Any]

# Up to run format 3, these notes were the only record of what they say.
_NOTE_TEST_CARVED = "test carved from train by video"
_NOTE_INPUTS_UNKNOWN = "it began under run format 1, so which features it read is unknown"
_NOTE_CODE_CHANGED = "its model's code changed while it trained"


def run_files_have_checksums(run_format: object) -> bool:
    """Whether run.json and results.json must carry a checksum. Run format 2 added it."""
    return run_format != 1


def tensor_file_has_checksum(metadata: Mapping[str, str], facts: Mapping[str, Any]) -> bool:
    """Run format 2 added the checksum. Two keys show it, so one damaged key cannot hide it."""
    return "checksum" in metadata or "checked" in facts


def upgrade_manifest(manifest: Json, read_vocabulary: Callable[[], Json] = dict) -> Json:
    """Upgrade run.json. `read_vocabulary` is called only for a run of format 1."""
    run_format = manifest["vqa_run_version"]
    if run_format < 2:
        manifest = _manifest_1_to_2(manifest, read_vocabulary())
    if run_format < 3:
        manifest = _manifest_2_to_3(manifest)
    if run_format < 4:
        manifest = _manifest_3_to_4(manifest)
    return manifest | {"vqa_run_version": RUN_FORMAT}


def _manifest_1_to_2(manifest: Json, vocabulary: Json) -> Json:
    """Format 1 had two models and two feature sets, and did not list the features that it read."""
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
    """The run's settings that differ from its preset, by their dotted names."""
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
    """Format 3 gave the presets versions, and added settings that choose between architectures."""
    model_settings = manifest["settings"].get("model", {})
    if manifest["model"] == "dsr":
        model_settings = earlier_settings.DSR_BEFORE_FORMAT_3 | model_settings
    elif manifest["model"] == "scga" and model_settings.get("language_model"):
        model_settings = earlier_settings.SCGA_BEST_BEFORE_FORMAT_3 | model_settings
    settings = manifest["settings"] | {"model": model_settings}
    return manifest | {"preset_version": 1, "settings": settings}


def _manifest_3_to_4(manifest: Json) -> Json:
    """Format 4 keeps in fields what earlier formats said only in their notes."""
    notes = manifest["notes"]
    lacks_inputs = manifest.get("inputs") is None and not manifest["blind"]
    return manifest | {
        "preset_version": manifest.get("preset_version", 1),
        "facts": manifest.get("facts") or {},
        "test_carved": _NOTE_TEST_CARVED in notes,
        "inputs_unknown": lacks_inputs or _NOTE_INPUTS_UNKNOWN in notes,
        "code_changed": _NOTE_CODE_CHANGED in notes,
        "notes": [note for note in notes if note not in (_NOTE_INPUTS_UNKNOWN, _NOTE_CODE_CHANGED)],
    }


def upgrade_evaluation(evaluation: Json) -> Json:
    """Upgrade evaluation.json, which holds a copy of its run's manifest."""
    return evaluation | {"manifest": upgrade_manifest(evaluation["manifest"])}


def upgrade_results(
    results: Json, dataset: str, read_examples: Callable[[str], Iterable[Json]]
) -> Json:
    """Upgrade results.json. Format 1 named no benchmark, and had no digest of the examples."""
    splits = []
    for scores in results["splits"]:
        source = {"benchmark": dataset, **scores["source"]}
        if "content" not in source:
            stop_words = scores.get("scorer", {}).get("stop_words")
            source["content"] = content_digest(read_examples(scores["split"]), stop_words)
        splits.append(scores | {"source": source})
    return results | {"splits": splits}


def upgrade_vocabulary(model: str, vocabulary: Json) -> Json:
    """SCGA of run format 1 cut words at combining marks, and must go on reading text that way."""
    if model == "scga" and "words" in vocabulary and "spellings" not in vocabulary:
        return vocabulary | {"spellings": {}, "splits_at_combining_marks": True}
    return vocabulary


def ended_without_training_file(file_names: Iterable[str]) -> bool:
    """Run format 1 had no training.json. Its weights are final once it has begun to predict."""
    names = set(file_names)
    return {"weights.safetensors", "predictions"} <= names and "checkpoint.safetensors" not in names


def training_from_log(log: Iterable[Json], summary: Json | None) -> Json | None:
    """What training.json would hold for a run of format 1, or None if the log has no validation.

    `summary` is what the run's results say of its training, if it is finished.
    """
    epochs = [line for line in log if "val_loss" in line]
    if not epochs:
        return None
    best = max(epochs, key=lambda line: (line.get("val_accuracy", 0), -line["val_loss"]))
    if summary is None:
        last = epochs[-1]
        summary = {"steps": last["step"], "epochs": last["epoch"], "best_epoch": best["epoch"]}
    return summary | {"validation": validation_scores(best)}


def are_training_records(
    fingerprints: Sequence[str | None], records_digest: str | None, data_digest: str
) -> bool:
    """Whether a run with these two digests learned from these train and val files.

    Format 1 kept only `data_digest`, which also covers the records that lacked a video. It can
    be matched if there were none.
    """
    return (
        digest(list(fingerprints)) == records_digest or digest([*fingerprints, {}]) == data_digest
    )
