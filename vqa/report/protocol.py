"""The report's table of how each run was trained and scored."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vqa.common.console import format_count
from vqa.report.local_paths import is_hub_name
from vqa.report.result import Result
from vqa.report.sheet import Sheet


def _describe_recipe(name: str, recipe: Mapping[str, Any]) -> str:
    """Say in a phrase how a feature set, or the parses, were made, given their settings."""
    if name == "parses":
        return f"parses by {recipe['parser']} {recipe['version']}"
    if "imported" in recipe:  # The features were computed outside vqa.
        frame_shape = recipe["each"]
        shape = " x ".join(map(str, frame_shape))
        return f"{name} imported, {shape} values per frame"
    source = recipe.get("sources", {}).get("weights") or ""
    default_name = recipe.get("backbone") or recipe.get("detector") or recipe["extractor"]
    network = source if is_hub_name(source) else default_name
    if "weights_sha256" in recipe:
        network += f" ({recipe['weights_sha256'][:8]})"
    parts = [f"{name} by {network}"]
    if "frames" in recipe:
        parts.append(f"{recipe['frames']} frames")
    if recipe.get("size"):
        parts.append(f"{recipe['size']} px")
    if recipe.get("cells"):
        parts.append(f"at most {recipe['cells']} cells per side")
    return ", ".join(parts)


def _coverage_phrases(coverage: Mapping[str, int]) -> Iterator[str]:
    """Yield how many examples were predicted, and how many were special in some way."""
    total = coverage["predicted"] + coverage["missing_video"]
    yield f"{coverage['predicted']:,} of {total:,} examples predicted"
    if "unlabelled" in coverage:
        yield f"{coverage['unlabelled']:,} without a label are not scored"
    if "spans" in coverage:
        yield f"{coverage['spans']:,} are about a span of their video"
    if coverage["missing_video"]:
        yield f"{coverage['missing_video']:,} without a video count as wrong"
    for kind in ("sound", "speech"):
        if count := coverage.get(f"videos_without_{kind}"):
            yield f"{format_count(count, 'video')} without {kind}"
    if "unseen_answers" in coverage:
        yield f"{coverage['unseen_answers']:,} have an answer not seen in training"


def _training_phrases(result: Result) -> Iterator[str]:
    """Yield which data, preset, changed settings and initial weights a run was trained with."""
    protocol = result.protocol
    if protocol["subset"] != "balanced":
        yield f"subset {protocol['subset']}"
    if protocol["fraction"] < 1:
        yield f"{protocol['fraction']:.0%} of the data"
    if result.training and result.training.steps:
        yield f"{protocol['training_records']:,} training records"
    else:
        yield "not trained"
    preset = f"preset {protocol['preset']} (version {protocol['preset_version']})"
    changed = ", ".join(f"{key}={value}" for key, value in protocol["changed"].items())
    yield f"{preset}, but {changed}" if changed else preset
    if "vlm" in protocol:
        yield f"vision-language model: {protocol['vlm']}"
    if "vlm" not in protocol or protocol["parent"]:
        yield f"initial weights: {protocol['initial_weights']}"
    for key, prompt in protocol.items():
        if key.endswith("prompt"):
            yield f"{key.replace('_', ' ')}: {json.dumps(prompt, ensure_ascii=False)}"
    if protocol.get("pretrained"):
        yield f"pretrained files: {protocol['pretrained']}"


def _input_phrases(result: Result) -> Iterator[str]:
    """Yield what the model was given: captions, parses, boxes and video features."""
    protocol = result.protocol
    if "captions" in protocol:
        yield "with captions" if protocol["captions"] else "no captions"
    if protocol.get("dependency_head") is False:
        yield "dependency head off"
    if protocol.get("graph") == "time":
        yield "the features have no boxes, so the graph is over time"
    if result.blind:
        yield "blind: no video"
    if result.read_speech:
        yield "read what is said in the videos, which may give answers away"
    for name, recipe in protocol["recipes"].items():
        yield _describe_recipe(name, recipe)


def _protocol_phrases(result: Result) -> Iterator[str]:
    """Yield all that a reader must know to interpret a result, ending with its notes."""
    scores = result.scores
    yield f"{scores.split} split from {scores.source.file}"
    if "outside" in result.protocol:  # It names a file of predictions that vqa only scored.
        yield f"predictions of another model, from {result.protocol['outside']}"
        yield f"answer matching: {result.protocol['match']}"
    else:
        yield from _coverage_phrases(scores.coverage)
        if scores.scorer:
            yield f"references per dialogue: {scores.scorer['references']}"
        yield from _training_phrases(result)
        yield from _input_phrases(result)
    yield from result.notes


def protocol_sheet(results: Sequence[Result]) -> Sheet:
    """Tabulate each distinct protocol once, beside the runs that share it."""
    labels_by_protocol = defaultdict(list)
    for result in results:
        labels_by_protocol["; ".join(_protocol_phrases(result))].append(result.label)
    rows = [[", ".join(labels), protocol] for protocol, labels in labels_by_protocol.items()]
    return Sheet(
        title="Protocol", header=["run", "how it was trained and scored"], rows=rows, labels=2
    )
