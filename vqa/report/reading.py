"""Reading a finished run or evaluation as results, one for each split that it was scored on."""

from dataclasses import dataclass
from typing import Any

from vqa.common.files import json_digest
from vqa.metrics.official_groups import with_official_groups
from vqa.report.rescoring import renew_intervals, with_official_scores
from vqa.report.result import Result
from vqa.stores.features.store import comparable_recipe
from vqa.stores.runs.folders import EvaluationFolder, Folder, OutsideFolder, RunFolder, has_examples
from vqa.stores.runs.manifests import INPUTS_UNKNOWN_NOTE, Manifest, Scores, Sections, Training

_SHORT_DIGEST_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class _ScoringContext:
    """The trained run behind a folder's scores, and the data and settings used to score it."""

    manifest: Manifest  # of the trained run
    training: Training | None
    run: str
    evaluation: str | None  # None for the run's own scores
    dataset: str
    store: str
    eval_settings: dict[str, Any]
    data_settings: dict[str, Any]
    code: str | None  # the hash of a custom model's file when it predicted
    notes: list[str]


def _run_context(run: RunFolder) -> _ScoringContext:
    """Gather the manifest, data set and settings behind the scores that end a training run."""
    manifest = run.manifest()
    return _ScoringContext(
        manifest=manifest,
        training=run.training(),
        run=str(run.path),
        evaluation=None,
        dataset=manifest.dataset,
        store=manifest.store,
        eval_settings=manifest.settings["eval"],
        data_settings=manifest.settings["data"],
        code=manifest.code,
        notes=manifest.all_notes,
    )


def _evaluation_context(folder: EvaluationFolder, training: Training | None) -> _ScoringContext:
    """Gather the trained run, data set and settings behind the scores of one `vqa predict`."""
    evaluation = folder.manifest()
    is_inside_run = folder.path.parent.name == "evals"  # as in RUN/evals/NAME
    notes = list(evaluation.notes)
    if evaluation.manifest.inputs_unknown:
        notes.append(INPUTS_UNKNOWN_NOTE)
    return _ScoringContext(
        manifest=evaluation.manifest,
        training=training,
        run=str(folder.path.parent.parent) if is_inside_run else evaluation.run,
        evaluation=evaluation.name,
        dataset=evaluation.dataset,
        store=evaluation.store,
        eval_settings=evaluation.eval,
        data_settings=evaluation.manifest.settings["data"] | evaluation.data,
        code=evaluation.code,
        notes=notes,
    )


def _comparable_settings(context: _ScoringContext) -> Sections:
    """Return the run's settings, without those in which the seeds of one experiment may differ."""
    sections = context.manifest.settings
    settings = {name: dict(values) for name, values in sections.items() if name != "job"}
    settings["eval"] = context.eval_settings
    del settings["train"]["seed"]
    # Gradient accumulation splits a step without changing it.
    settings["train"].pop("accumulate", None)
    return settings


def _experiment_digest(context: _ScoringContext) -> str:
    """Hash what defines an experiment, so that runs that differ only in their seed can be grouped.

    It covers how the features were extracted, but not which video files they came from.
    """
    manifest = context.manifest
    recipes = [comparable_recipe(recipe) for recipe in manifest.recipes.values()]
    is_from_vqa_predict = context.evaluation is not None
    origin = [
        manifest.model,
        manifest.preset_version,
        manifest.blind,
        manifest.data,  # a digest of the training and validation files
        manifest.code,  # the hash of a custom model's file when it trained
        context.code,  # and when it predicted
        is_from_vqa_predict,
    ]
    # This names the revisions and hashes of the run's pretrained models, if it recorded any.
    if pretrained := manifest.facts.get("pretrained"):
        origin.append(pretrained)
    if vlm := manifest.facts.get("vlm"):  # as NAME@REVISION
        origin.append(vlm)
    if manifest.exported and not is_from_vqa_predict:  # It is no further seed of its original.
        origin.append("exported")
    parent_weights = manifest.parent.weights_sha256 if manifest.parent else None
    return json_digest([_comparable_settings(context), recipes, origin, parent_weights])


def _origin(context: _ScoringContext) -> dict[str, Any]:
    """Name the training files, the model's code and the preset's version, as notes show them."""
    return {
        "training files": (context.manifest.records_digest or "unknown")[:_SHORT_DIGEST_LENGTH],
        "code": context.code[:_SHORT_DIGEST_LENGTH] if context.code else None,
        "preset version": context.manifest.preset_version,
    }


def _prompts_used(manifest: Manifest, scores: Scores) -> dict[str, str]:
    """Return those of a vision-language model's prompts that a split's examples were asked with."""
    # Only open questions are grouped by their answer's word.
    open_groups = (scores.breakdown or {}).get("answer_word", {})
    open_count = sum(group["examples"] for group in open_groups.values())
    has_questions = manifest.records == "questions"
    is_used = {
        "prompt": has_questions and (open_count > 0 or not scores.metrics),
        "choice_prompt": has_questions and open_count < scores.examples,
        "dialogue_prompt": not has_questions,
    }
    return {key: manifest.settings["model"][key] for key, used in is_used.items() if used}


def _protocol(context: _ScoringContext, scores: Scores) -> dict[str, Any]:
    """Return what a reader must know of the data, settings and weights behind the scores."""
    manifest = context.manifest
    train_settings = manifest.settings["train"]
    protocol = {
        "preset": manifest.preset,
        "preset_version": manifest.preset_version,
        "match": "exact",
        "changed": manifest.changed,
        "subset": scores.source.subset or context.data_settings["protocol"],
        "fraction": context.data_settings["fraction"],
        "training_records": manifest.training_records,
        "initial_weights": train_settings["bert"]
        if train_settings["pretrained"]
        else "from scratch",
        "parent": manifest.parent.run if manifest.parent else None,
        "recipes": manifest.recipes,
        "feature_precision": manifest.feature_precision,
    }
    if "dependency" in manifest.settings["model"]:
        protocol["dependency_head"] = manifest.settings["model"]["dependency"]
    if manifest.model == "vlm" and manifest.code is None:  # A user's own model has a `code`.
        protocol |= _prompts_used(manifest, scores)
    protocol.update(manifest.facts)  # what the model's task adds, such as `captions`
    if manifest.parent:
        protocol["initial_weights"] = manifest.parent.run
    return protocol


def _trained_result(
    folder: Folder, context: _ScoringContext, scores: Scores, model_notes: list[str]
) -> Result:
    """Make the report's row for one split of a model that vqa trained."""
    manifest = context.manifest
    experiment = _experiment_digest(context)
    return Result(
        run=context.run,
        evaluation=context.evaluation,
        dataset=context.dataset,
        model=manifest.model,
        records=manifest.records,
        blind=manifest.blind,
        notes=[*context.notes, *model_notes],
        seed=manifest.settings["train"]["seed"],
        scores=with_official_scores(folder, manifest.records, scores),
        protocol=_protocol(context, scores),
        training=context.training,
        # A family is the runs that differ only in seed. `inputs` is a digest of the features.
        family=json_digest([experiment, manifest.inputs]),
        family_ignoring_features=experiment,
        folder=folder,
        store=context.store,
        feature_kinds=dict(manifest.features),
        settings=_comparable_settings(context),
        origin=_origin(context),
        data_digest=json_digest([manifest.data, manifest.test_carved]),
        vocabulary_digest=manifest.files.get("vocabulary.json", manifest.model),
    )


def _outside_result(folder: OutsideFolder, scores: Scores) -> Result:
    """Make the report's row for one split of predictions that vqa only scored."""
    manifest = folder.manifest()
    # Results of one family count as one experiment. `inputs` identifies the scored files.
    family = json_digest([manifest.model, manifest.inputs])
    return Result(
        run=str(folder.path),
        dataset=manifest.dataset,
        model=manifest.model,
        records=manifest.records,
        scores=with_official_scores(folder, manifest.records, scores),
        protocol={
            "outside": manifest.outside,  # the name of the predictions file
            "match": manifest.match,  # the rule for matching a prediction to an answer
            "subset": scores.source.subset or "balanced",
        },
        family=family,
        family_ignoring_features=family,
        folder=folder,
    )


def read_results(folder: Folder) -> list[Result]:
    """Return a result for each split of a finished folder, after checking its predictions files."""
    stored = folder.results()
    for scores in stored.splits:
        if has_examples(folder):
            folder.checked(folder.predictions_file(scores.split))
            renew_intervals(folder, scores)
        if scores.breakdown:  # Runs of earlier releases were not grouped so.
            scores.breakdown = with_official_groups(scores.breakdown, scores.source.benchmark)
    if isinstance(folder, OutsideFolder):
        return [_outside_result(folder, scores) for scores in stored.splits]
    if isinstance(folder, RunFolder):
        context = _run_context(folder)
    else:
        context = _evaluation_context(folder, stored.training)
    return [_trained_result(folder, context, scores, stored.notes) for scores in stored.splits]


def finished_evaluations(folder: Folder) -> list[EvaluationFolder]:
    """Return the finished evaluations inside a run. Other kinds of folder have none."""
    if not isinstance(folder, RunFolder):
        return []
    return [evaluation for evaluation in folder.evaluations() if evaluation.finished]


def read_with_evaluations(folder: Folder) -> list[Result]:
    """Return a folder's own results, followed by those of the evaluations inside it."""
    results = read_results(folder)
    for evaluation in finished_evaluations(folder):
        results += read_results(evaluation)
    return results
