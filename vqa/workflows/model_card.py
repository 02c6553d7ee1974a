"""The README.md of an exported run: a model card, with the metadata that the hub reads."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from vqa import __version__
from vqa.metrics.table import metrics_in
from vqa.pretrained.snapshots import HubName
from vqa.stores.runs.exports import is_placeholder, pretrained_sources
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Manifest, Results, Scores
from vqa.tasks.table import TASKS

_TASK = "video-text-to-text"  # as the hub names it
_MARKUP = re.compile(r"[\\`*_\[\]<>|&#$~]")


def _plain(text: object) -> str:
    """Escape a text, which may be a user's, so that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def _metadata(name: str, manifest: Manifest, results: Results, sources: Mapping[str, str]) -> str:
    """Return the card's front matter, from which the hub shows its tags and scores."""
    evaluations = [
        EvalResult(
            task_type=_TASK,
            dataset_type=manifest.dataset,
            dataset_name=manifest.dataset,
            dataset_split=scores.split,
            metric_type=key,
            metric_value=value,
        )
        for scores in results.splits
        for key, value in scores.metrics.items()
        if value is not None
    ]
    hub_models = {
        HubName.parse(source).repository
        for source in sources.values()
        if source.count("/") == 1 and not is_placeholder(source)
    }
    card = ModelCardData(
        model_name=name,
        library_name="vqa",
        pipeline_tag=_TASK,
        tags=["video-question-answering", manifest.model],
        base_model=sorted(hub_models) or None,
        eval_results=evaluations or None,
    )
    return f"---\n{card.to_yaml()}\n---"


def _usage(name: str, manifest: Manifest) -> str:
    """Return the commands that use the run. `name` is its folder's."""
    run = shlex.quote(" ".join(name.replace("`", "").split()))
    flags = "" if manifest.model in TASKS else " --model FILE.py"
    if any("imported" in recipe for recipe in manifest.recipes.values()):
        ask = f'vqa ask VIDEO_ID "What happens?" --run {run} --store features.zarr{flags}'
        predict = f"vqa predict {run} --store features.zarr{flags}"
    else:
        ask = f'vqa ask clip.mp4 "What happens?" --run {run}{flags}'
        predict = f"vqa predict {run} --videos clips --annotations test=questions.csv{flags}"
    return (
        f"It needs vqa {__version__} or later. Give this folder's path, or its name on the hub. "
        f"The folder holds no code.\n\n```sh\n{ask}\n{predict}\n```"
    )


def _score_table(scores: Scores) -> str:
    """Tabulate a split's metrics, each with its interval and its value under each control."""
    rows = [
        ["metric", "score", "95% interval", *(name.replace("_", " ") for name in scores.controls)]
    ]
    for metric in metrics_in(scores.metrics):
        values = [scores.metrics, *scores.controls.values()]
        score, *controls = (metric.format.value(row.get(metric.key)) for row in values)
        interval = metric.format.interval((scores.intervals or {}).get(metric.key))
        rows.append([metric.heading, score, interval, *controls])
    rows.insert(1, ["---"] * len(rows[0]))
    table = "\n".join(f"| {' | '.join(map(_plain, row))} |" for row in rows)
    return f"{_plain(scores.split)}: {scores.examples:,} examples.\n\n{table}"


def _describe_recipe(name: str, recipe: Mapping[str, Any]) -> str:
    if "imported" in recipe:
        return f"It reads {name}, features that were imported. vqa cannot compute them for a video"
    frames = f", from {recipe['frames']} frames of each video" if "frames" in recipe else ""
    return f"It reads the feature set {name}{frames}"


def _training_facts(run: RunFolder, sources: Mapping[str, str]) -> Iterator[str]:
    """Yield how the run was made, and which pretrained models it needs."""
    manifest, training = run.manifest(), run.training()
    changed = "".join(f", {key}={value}" for key, value in manifest.changed.items())
    yield f"Preset {manifest.preset} (version {manifest.preset_version}){changed}"
    if training.steps:
        yield (
            f"Trained on {manifest.training_records:,} records with seed "
            f"{manifest.settings['train']['seed']}. Validation chose epoch {training.best_epoch}"
        )
    else:
        yield "Not trained"
    if manifest.parent:
        yield f"It started from the run {manifest.parent.run}"
    for name in manifest.features:
        yield _describe_recipe(name, manifest.recipes[name])
    for use, source in sources.items():
        origin = (
            "a local file or folder that is not included"
            if is_placeholder(source)
            else "which is fetched"
        )
        yield f"For its {use.replace('_', ' ')}: {source}, {origin}"


def _limits(run: RunFolder) -> Iterator[str]:
    """Yield what a user should know before trusting the run's answers or its scores."""
    manifest, results = run.manifest(), run.results()
    yield f"The scores are from one run, on {manifest.dataset} alone. Other videos may score lower"
    if manifest.blind:
        yield "It is blind: it never sees the video"
    elif not any("swapped_video" in scores.controls for scores in results.splits):
        yield "It was not scored with swapped videos, so nothing here shows that it uses the video"
    else:
        yield "Only the gap between its score and that with a swapped video is owed to the video"
    if answers := run.vocabulary().get("answers"):
        yield f"It chooses among {len(answers):,} answers from its training data"
    if calibration := run.calibration():
        yield (
            f"Its confidence was calibrated on {calibration.examples:,} validation records, and "
            "holds only for data like those"
        )
    else:
        yield "Its confidence is not calibrated"
    if manifest.model not in TASKS:
        yield f"The code of the model {manifest.model} is not included. Ask its author for it"
    yield "It repeats the biases of its data, and was not tested for fairness or safety"
    yield "The licences of its data and of its pretrained models may limit its use"
    notes = [*manifest.all_notes, *results.notes]
    notes += [note for scores in results.splits for note in scores.coverage_notes]
    for note in dict.fromkeys(notes):
        yield f"Note: {note}"


def _bullets(sentences: Iterator[str]) -> str:
    return "\n".join(f"- {_plain(sentence)}." for sentence in sentences)


def model_card(run: RunFolder, name: str) -> str:
    """Return the Markdown of an exported run's model card, with the title `name`."""
    manifest, results = run.manifest(), run.results()
    sources = pretrained_sources(manifest, run.vocabulary())
    tables = [_score_table(scores) for scores in results.splits if scores.metrics]
    paragraphs = [
        _metadata(name, manifest, results, sources),
        f"# {_plain(name)}",
        _plain(
            f"A {manifest.model} model for {manifest.records} about videos, made with vqa for the "
            f"data set {manifest.dataset}."
        ),
        "## Use",
        _usage(name, manifest),
        "## Scores",
        *(tables or ["Its test split had no answers, so it has no scores."]),
        "Intervals come from resampling whole videos. Any further columns are controls, such as "
        "the same model given another video.",
        "## How it was made",
        _bullets(_training_facts(run, sources)),
        "settings.toml has every setting, and run.json has the features' recipes and the hashes.",
        "## Limits",
        _bullets(_limits(run)),
    ]
    return "\n\n".join(paragraphs) + "\n"
