"""The papers' figures for a result's benchmark, and how its protocol differs from theirs."""

from typing import Any

from vqa.datasets.benchmark import Benchmark
from vqa.datasets.benchmarks import benchmark


def _differences(result: dict[str, Any], asked: Benchmark) -> list[str]:
    protocol, scorer = result["protocol"], result.get("scorer", {})
    if "outside" in protocol:
        return ["how it was trained is unknown"]
    detectors = {recipe.get("detector") for recipe in protocol["recipes"].values()}
    resized = any(key.startswith("model.") for key in protocol["changed"])
    checks: dict[Any, Any] = {
        "no video was used": result["blind"],
        asked.paper.caveat: asked.paper.caveat,
        "objects come from DETR": "detr" in detectors,
        "the paper does not name its detector's weights": "faster-rcnn" in detectors,
        "the paper's graph is over objects": protocol.get("graph") == "time",
        "the model is not of the paper's size": protocol["preset"] != "paper" or resized,
        "it started from another run": protocol["parent"],
        "only part of the data was used": protocol["fraction"] < 1,
        **asked.differences(result),
        "this is not the test split": not result["split"].startswith("test"),
        "some videos are missing": result["coverage"]["missing_video"] > 0,
        "the tokenizer is not PTB": scorer.get("tokenizer", "PTB") != "PTB",
    }
    return [reason for reason, holds in checks.items() if reason and holds]


def published(result: dict[str, Any]) -> dict[str, Any] | None:
    asked = benchmark(result["source"]["benchmark"], result["records"])
    if not result["metrics"] or not (figures := asked.figures(result)):
        return None
    differences = _differences(result, asked)
    return {
        "source": asked.paper.citation,
        "figures": figures,
        "comparable": not differences,
        "differences": differences,
    }
