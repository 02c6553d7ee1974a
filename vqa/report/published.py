"""The papers' figures, and how a run's protocol differs from theirs."""

from typing import Any

DSR = "Lee, Kang and Kim, WACV 2023"
SCGA = "Kim, Yoon, Kim and Yoo, AAAI 2021"

# Binary, open and all, in percent: DSR's Table 1.
_AGQA = {
    "balanced": {
        "HCRN": (58.11, 37.18, 47.42),
        "ClipBERT": (63.83, 48.54, 53.03),
        "DSR": (65.92, 49.54, 54.36),
    },
    "novel_comp": {
        "HCRN": (43.40, 23.72, 36.06),
        "ClipBERT": (53.87, 36.45, 40.82),
        "DSR": (59.57, 38.73, 43.96),
    },
    "more_steps": {
        "HCRN": (42.46, 34.81, 38.00),
        "ClipBERT": (42.93, 45.93, 45.32),
        "DSR": (47.79, 48.08, 48.02),
    },
}
# DSR's Table 2.
_ACCURACY = {
    "msrvtt-qa": {"HCRN": 35.6, "ClipBERT": 37.4, "DSR": 37.2},
    "tgif-action": {"HCRN": 75.0, "ClipBERT": 82.4, "DSR": 81.7},
    "tgif-transition": {"HCRN": 81.4, "ClipBERT": 87.3, "DSR": 87.6},
    "tgif-frameqa": {"HCRN": 55.9, "ClipBERT": 58.8, "DSR": 58.3},
    "tvqa": {"multi-stream": 43.8, "ClipBERT": 44.4, "DSR": 48.8},
}
# SCGA's Tables 1 and 3.
_AVSD_METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
_AVSD = {
    "dstc7": {
        "Baseline": (0.621, 0.480, 0.379, 0.305, 0.217, 0.481, 0.733),
        "MTN": (0.731, 0.597, 0.490, 0.406, 0.271, 0.564, 1.127),
        "SCGA, no caption": (0.702, 0.588, 0.481, 0.398, 0.265, 0.546, 1.059),
        "SCGA": (0.745, 0.622, 0.517, 0.430, 0.285, 0.578, 1.201),
    },
    "dstc8": {
        "MTN-P": (0.701, 0.587, 0.494, 0.419, 0.263, 0.564, 1.097),
        "SCGA, no caption": (0.675, 0.559, 0.459, 0.377, 0.269, 0.555, 1.024),
        "SCGA": (0.711, 0.593, 0.497, 0.416, 0.276, 0.566, 1.123),
    },
}
_TVQA_DIALOGUE = {"Baseline": 0.781, "MTN": 0.973, "SCGA": 1.062}
_AVSD_SIZES = {"training_records": 7659, "examples": 1710}
_AGQA_TEST_AT_LEAST = 10_000


def _figures(result: dict[str, Any]) -> dict[str, dict[str, float]]:
    dataset, protocol = result["dataset"], result["protocol"]
    if dataset == "agqa":
        keys, rows = ("binary", "open", "accuracy"), _AGQA[protocol["subset"]]
        return {
            name: {k: v / 100 for k, v in zip(keys, row, strict=True)} for name, row in rows.items()
        }
    if dataset == "avsd":
        listed = _AVSD.get(result["source"]["edition"] or "dstc7", {})
        return {name: dict(zip(_AVSD_METRICS, row, strict=True)) for name, row in listed.items()}
    if dataset == "tvqa-dialogue":
        return {name: {"cider": value} for name, value in _TVQA_DIALOGUE.items()}
    return {name: {"accuracy": value / 100} for name, value in _ACCURACY.get(dataset, {}).items()}


def _differences(result: dict[str, Any]) -> list[str]:
    protocol, scorer = result["protocol"], result.get("scorer", {})
    detector = protocol["recipes"].get("objects", {}).get("detector")
    avsd, dsr = result["dataset"] == "avsd", result["model"] == "dsr"
    sizes = {"training_records": protocol["training_records"], "examples": result["examples"]}
    checks = {
        "no video was used": result["blind"],
        "the paper fine-tuned its ResNet, from ClipBERT's weights": dsr,
        "objects come from DETR": detector == "detr",
        "the paper does not name its detector's weights": detector == "faster-rcnn",
        "the model is not of the paper's size": protocol["preset"] != "paper",
        "only part of the data was used": protocol["fraction"] < 1,
        "these are not the official splits": (avsd and sizes != _AVSD_SIZES)
        or (result["dataset"] == "agqa" and result["examples"] < _AGQA_TEST_AT_LEAST),
        "this is not the test split": result["split"] == "val",
        "some videos are missing": result["coverage"]["missing_video"] > 0,
        "the paper used six references": avsd and scorer["references"] != 6,
        "the tokenizer is not PTB": scorer.get("tokenizer", "PTB") != "PTB",
    }
    return [reason for reason, holds in checks.items() if holds]


def published(result: dict[str, Any]) -> dict[str, Any] | None:
    if not result["metrics"] or not (figures := _figures(result)):
        return None
    differences = _differences(result)
    return {
        "source": DSR if result["model"] == "dsr" else SCGA,
        "figures": figures,
        "comparable": not differences,
        "differences": differences,
    }
