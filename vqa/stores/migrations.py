"""What runs of earlier releases lack, filled in as they are read. Their files never change."""

from typing import Any

Values = dict[str, Any]

# `model` settings that run format 3 added, with the values that give an older run its own model.
_FIRST_DSR: Values = {
    "words_in_context": False,
    "reference_points": "learned",
    "head_reads_samples": False,
    "architecture": "fusion",
}
_FIRST_SCGA_BEST: Values = {"video_enters": "encoder"}

# Version 1 of each preset that has changed since. A later version goes at the end of its list.
_EARLIER_PRESETS: dict[tuple[str, str], list[Values]] = {
    ("dsr", "paper"): [{"model": _FIRST_DSR, "train": {"pretrained": True}}],
    ("dsr", "small"): [
        {
            "model": _FIRST_DSR
            | {
                "width": 96,
                "heads": 4,
                "hidden": 192,
                "fusion_layers": 3,
                "pre_norm": True,
                "attention_dropout": 0.0,
                "grid_kernel": 1,
                "feature_dropout": 0.8,
                "feature_power": 0.25,
                "standardise": True,
                "sampler_layers": 1,
                "sampler_hidden": 192,
            },
            "train": {
                "epochs": 16,
                "batch_size": 32,
                "group": 8,
                "learning_rate": 1.5e-3,
                "weight_decay": 0.05,
                "clip_norm": 1.0,
            },
        }
    ],
    ("dsr", "best"): [
        {
            "model": _FIRST_DSR
            | {
                "question_encoder": "sentence-transformers/all-MiniLM-L6-v2",
                "answer_embeddings": True,
                "similarity": True,
                "ground_up_to": 500,
                "words_alone": 0.5,
                "pooled_tokens": True,
                "width": 128,
                "heads": 4,
                "hidden": 256,
                "fusion_layers": 3,
                "text_layers": 1,
                "pre_norm": True,
                "attention_dropout": 0.0,
                "grid_kernel": 1,
                "feature_dropout": 0.7,
                "standardise": True,
                "queries": 8,
                "sampler_layers": 1,
                "sampler_hidden": 256,
            },
            "train": {
                "epochs": "auto",
                "batch_size": 32,
                "group": 4,
                "learning_rate": 1e-3,
                "weight_decay": 0.05,
                "clip_norm": 1.0,
                "average": 0.995,
            },
        }
    ],
    ("scga", "small"): [
        {
            "model": {
                "width": 128,
                "hidden": 512,
                "decoder_layers": 2,
                "dropout": 0.1,
                "encoder_dropout": 0.0,
                "tie_embeddings": True,
                "visual_gate": True,
                "feature_dropout": 0.8,
                "feature_power": 0.5,
                "standardise": True,
            },
            "train": {
                "epochs": 14,
                "batch_size": 48,
                "group": 6,
                "learning_rate": 3e-3,
                "warmup": 0.05,
                "weight_decay": 0.05,
                "clip_norm": 1.0,
            },
            "data": {"min_word_count": 3},
            "eval": {"length_penalty": 0.75},
        }
    ],
    ("scga", "best"): [
        {
            "model": _FIRST_SCGA_BEST
            | {
                "language_model": "google/flan-t5-small",
                "width": 128,
                "hidden": 256,
                "dropout": 0.0,
                "encoder_dropout": 0.0,
                "visual_gate": True,
                "position_embeddings": True,
                "feature_dropout": 0.5,
                "standardise": True,
                "language_rate": 0.2,
                "tune_encoder_from": 10_000,
                "likeness": True,
            },
            "train": {
                "epochs": "auto",
                "auto_steps": 500,
                "batch_size": 32,
                "group": 1,
                "learning_rate": 3e-3,
                "warmup": 0.05,
                "weight_decay": 0.01,
                "clip_norm": 1.0,
            },
            "eval": {"beam": 4, "length_penalty": 0.5, "eval_batch_size": 32},
        }
    ],
}


def earlier_presets(model: str, preset: str) -> list[Values]:
    """The values of each earlier version of a preset, from version 1."""
    return _EARLIER_PRESETS.get((model, preset), [])


def upgraded_model_settings(model: str, run_format: int, settings: Values) -> Values:
    if run_format < 3 and model == "dsr":
        return _FIRST_DSR | settings
    if run_format < 3 and model == "scga" and settings.get("language_model"):
        return _FIRST_SCGA_BEST | settings
    return settings
