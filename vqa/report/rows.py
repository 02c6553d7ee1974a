"""A finished run or evaluation as rows of the report, one for each split."""

from collections.abc import Iterator
from typing import Any

from vqa.common.files import digest
from vqa.metrics import java
from vqa.stores.features.store import identity
from vqa.stores.runs.folders import Folder, OutsideFolder, RunFolder
from vqa.stores.runs.manifests import INPUTS_UNKNOWN_NOTE, Manifest, Scores

Result = dict[str, Any]


def headline(result: Result) -> str:
    return "accuracy" if result["records"] == "questions" else "cider"


def label(result: Result) -> str:
    return f"{result['run']}:{result['evaluation']}" if "evaluation" in result else result["run"]


def _facts(manifest: Manifest) -> dict[str, Any]:
    model = manifest.settings["model"]
    facts = {"dependency_head": model["dependency"]} if "dependency" in model else {}
    return facts | manifest.facts


def _protocol(
    manifest: Manifest, folder: Folder, scores: Scores, chosen: dict[str, Any]
) -> dict[str, Any]:
    train, data = manifest.settings["train"], manifest.settings["data"] | chosen
    initial = train["bert"] if train["pretrained"] else "from scratch"
    protocol = {
        "preset": manifest.preset,
        "preset_version": manifest.preset_version,
        "match": "exact",
        "changed": manifest.changed,
        "subset": scores.source.subset or data["protocol"],
        "fraction": data["fraction"],
        "training_records": manifest.training_records,
        "initial_weights": initial,
        "parent": manifest.parent and manifest.parent.run,
        "recipes": manifest.recipes,
        "feature_precision": manifest.feature_precision,
        **_facts(manifest),
    }
    return protocol | ({"initial_weights": manifest.parent.run} if manifest.parent else {})


def _officially_scored(folder: Folder, scores: Result) -> Result:
    """A node without Java could not give the official scores; this machine may."""
    if scores["metrics"].get("meteor", 0) is not None or not java.installed():
        return scores
    from vqa.metrics.captions import score_dialogues

    examples = list(folder.lines(folder.examples_file(scores["split"])))
    return scores | score_dialogues(examples, scores["scorer"]["stop_words"])


def _outside_rows(folder: OutsideFolder) -> Iterator[Result]:
    manifest = folder.manifest()
    for scores in folder.results().splits:
        protocol = {
            "outside": manifest.outside,
            "match": manifest.match,
            "subset": scores.source.subset or "balanced",
        }
        yield {
            "run": str(folder.path),
            **manifest.model_dump(include={"model", "dataset", "records"}),
            "blind": False,
            "notes": [],
            "seed": None,
            **_officially_scored(folder, scores.model_dump(exclude_unset=True)),
            "source": scores.source.model_dump(),
            "predictions": str(folder.checked(folder.predictions_file(scores.split))),
            "validation": {},
            "protocol": protocol,
            "training": None,
            **dict.fromkeys(("family", "_kin"), digest([manifest.model, manifest.inputs])),
            "_settings": {},
            "_folder": folder,
            "_store": None,
        }


def rows_of(folder: Folder, run: RunFolder | None = None) -> Iterator[Result]:
    """`run` is the one within which an evaluation was found."""
    if isinstance(folder, OutsideFolder):
        yield from _outside_rows(folder)
        return
    stored = folder.results()
    if isinstance(folder, RunFolder):
        manifest, training = folder.manifest(), folder.training()
        own: Result = {
            "run": str(folder.path),
            "dataset": manifest.dataset,
            "_store": manifest.store,
        }
        notes, how, chosen, code = manifest.all_notes, manifest.settings["eval"], {}, manifest.code
    else:
        described, training = folder.manifest(), stored.training  # type: ignore[assignment]
        manifest, how, inside = (
            described.manifest,
            described.eval,
            folder.path.parent.name == "evals",
        )
        home = run.path if run else folder.path.parent.parent if inside else described.run
        own = {"run": str(home), "evaluation": described.name}
        own |= {"dataset": described.dataset, "_store": described.store}
        notes, chosen, code = list(described.notes), described.data, described.code
        if manifest.inputs_unknown:
            notes.append(INPUTS_UNKNOWN_NOTE)
    settings = {name: dict(values) for name, values in manifest.settings.items() if name != "job"}
    settings["eval"], seed = how, settings["train"].pop("seed")
    settings["train"].pop("accumulate", None)
    recipes = list(map(identity, manifest.recipes.values()))
    origin = [
        manifest.model,
        manifest.preset_version,
        manifest.blind,
        manifest.data,
        manifest.code,
        code,
        "evaluation" in own,
    ]
    kin = digest([settings, recipes, origin, manifest.parent and manifest.parent.weights_sha256])
    for scores in stored.splits:
        folder.checked(folder.predictions_file(scores.split))
        source = scores.source.model_dump()
        yield {
            **own,
            "model": manifest.model,
            "records": manifest.records,
            "blind": manifest.blind,
            "notes": [*notes, *stored.notes],
            "seed": seed,
            **_officially_scored(folder, scores.model_dump(exclude_unset=True)),
            "source": source,
            "predictions": str(folder.predictions_file(scores.split)),
            "validation": training.validation,
            "protocol": _protocol(manifest, folder, scores, chosen),
            "training": training.model_dump(exclude={"validation"}),
            "family": digest([kin, manifest.inputs]),  # Runs that differ in their seed alone.
            "_kin": kin,  # The same, but for the features that they read.
            "_settings": settings,
            "_data": digest([manifest.data, manifest.test_carved]),
            "_origin": {
                "training files": (manifest.records_digest or "unknown")[:8],
                "code": code and code[:8],
                "preset version": manifest.preset_version,
            },
            "_tokens": manifest.files.get("vocabulary.json", manifest.model),
            "_folder": folder,
        }
