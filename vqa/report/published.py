"""The papers' figures for a result's benchmark, and how its protocol differs from theirs.

These functions take a result as JSON, because each benchmark's own checks read it in that form.
"""

from collections.abc import Mapping
from typing import Any

from vqa.datasets.benchmark import Benchmark
from vqa.datasets.benchmarks import find_benchmark


def _reasons_not_comparable(result: Mapping[str, Any], its_benchmark: Benchmark) -> list[str]:
    """List every way in which the result's protocol differs from that of the benchmark's paper."""
    protocol = result["protocol"]
    if "outside" in protocol:  # vqa only scored these predictions.
        return ["how it was trained is unknown"]
    detectors = {recipe.get("detector") for recipe in protocol["recipes"].values()}
    changed_model = any(key.startswith("model.") for key in protocol["changed"])
    tokenizer = result.get("scorer", {}).get("tokenizer", "PTB")

    applies_by_reason = {"no video was used": result["blind"]}
    if its_benchmark.paper.caveat:
        applies_by_reason[its_benchmark.paper.caveat] = True
    applies_by_reason |= {
        "objects come from DETR": "detr" in detectors,
        "the paper does not name its detector's weights": "faster-rcnn" in detectors,
        "the paper's graph is over objects": protocol.get("graph") == "time",
        "the model is not of the paper's size": protocol["preset"] != "paper" or changed_model,
        "it started from another run": protocol["parent"] is not None,
        "only part of the data was used": protocol["fraction"] < 1,
        **its_benchmark.differences(result),
        "this is not the test split": not result["split"].startswith("test"),
        "some videos are missing": result["coverage"]["missing_video"] > 0,
        "the tokenizer is not PTB": tokenizer != "PTB",
    }
    return [reason for reason, applies in applies_by_reason.items() if applies]


def published(result: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the published figures and whether the result compares, or None if there are none."""
    if not result["metrics"]:
        return None
    its_benchmark = find_benchmark(result["source"]["benchmark"], result["records"])
    figures = its_benchmark.figures(result)
    if not figures:
        return None
    reasons = _reasons_not_comparable(result, its_benchmark)
    return {
        "source": its_benchmark.paper.citation,
        "figures": figures,
        "comparable": not reasons,
        "differences": reasons,
    }
