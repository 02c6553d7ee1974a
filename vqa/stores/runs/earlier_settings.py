"""The settings that presets had in earlier releases. This file holds data for `migrations.py`.

Before you change a preset, add its present values to the end of its list in `EARLIER_PRESETS`.
"""

from typing import Any

Values = dict[str, Any]

# Run format 3 added these `model` settings. With these values, an older run gets its own model.
DSR_BEFORE_FORMAT_3: Values = {
    "words_in_context": False,
    "reference_points": "learned",
    "head_reads_samples": False,
    "architecture": "fusion",
}
SCGA_BEST_BEFORE_FORMAT_3: Values = {"video_enters": "encoder"}
# Run format 5 added these. No older run reads frames, so they are the values that a new run on the
# same features records, and the two count as one experiment.
DSR_BEFORE_FORMAT_5: Values = {
    "backbone": "resnet50.a1_in1k",
    "backbone_weights": "",
    "backbone_size": 224,
    "backbone_cells": 0,
    "frozen_stages": 2,
    "backbone_learning_rate": 5e-5,
}

_SCGA_SMALL_1: Values = {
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
_SCGA_BEST_2: Values = {
    "model": {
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

# By model and preset, the values of each earlier version, beginning with version 1.
EARLIER_PRESETS: dict[tuple[str, str], list[Values]] = {
    ("dsr", "paper"): [{"model": DSR_BEFORE_FORMAT_3, "train": {"pretrained": True}}],
    ("dsr", "small"): [
        {
            "model": DSR_BEFORE_FORMAT_3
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
            "model": DSR_BEFORE_FORMAT_3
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
    ("scga", "paper"): [
        {
            "train": {
                "epochs": 20,
                "batch_size": 32,
                "group": 1,
                "learning_rate": 0.0004419417382415922,
                "schedule": "inverse_sqrt",
                "warmup": 10000,
                "epsilon": 1e-09,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
            }
        }
    ],
    ("scga", "small"): [
        _SCGA_SMALL_1,
        _SCGA_SMALL_1 | {"model": _SCGA_SMALL_1["model"] | {"position_embeddings": True}},
    ],
    ("scga", "best"): [
        _SCGA_BEST_2 | {"model": _SCGA_BEST_2["model"] | SCGA_BEST_BEFORE_FORMAT_3},
        _SCGA_BEST_2,
    ],
}

# Run format 1 did not record which settings the user changed. These are the defaults that it had.
FORMAT_1_MODEL_DEFAULTS: dict[str, Values] = {
    "dsr": {
        "width": 768,
        "heads": 12,
        "hidden": 3072,
        "fusion_layers": 12,
        "pre_norm": False,
        "dropout": 0.1,
        "attention_dropout": 0.1,
        "max_tokens": 128,
        "text_layers": 2,
        "dependency": True,
        "grid_kernel": 3,
        "feature_dropout": 0.0,
        "standardise": False,
        "feature_power": 1.0,
        "sampling": "deformable",
        "tokens": "both",
        "queries": 25,
        "sampler_layers": 4,
        "sampler_heads": 4,
        "sampler_hidden": 1024,
        "points": 8,
        "random_cells": 57,
        "dense_frames": 8,
        "sparse_clips": 4,
        "regulariser": "so",
        "regulariser_weight": 0.01,
        "mcr_epsilon_squared": 0.5,
        "temperature": 0.1,
    },
    "scga": {
        "width": 512,
        "heads": 8,
        "hidden": 2048,
        "decoder_layers": 1,
        "dropout": 0.3,
        "encoder_dropout": 0.3,
        "tie_embeddings": False,
        "max_tokens": 128,
        "textual_resolver": True,
        "visual_resolver": True,
        "history_score": "interaction",
        "gumbel_temperature": 1.0,
        "gat": "paper",
        "visual_gate": False,
        "video_reasoner": True,
        "hops": [1, 2, 3, 3, 4, 4, 4, 4],
        "spatial_threshold": 0.4,
        "temporal_threshold": 0.2,
        "position_embeddings": False,
        "feature_dropout": 0.0,
        "standardise": False,
        "feature_power": 1.0,
    },
}
FORMAT_1_SHARED_DEFAULTS: dict[str, Values] = {
    "train": {
        "epochs": 10,
        "max_steps": 0,
        "batch_size": 256,
        "group": 16,
        "learning_rate": 5e-05,
        "schedule": "linear",
        "warmup": 0.1,
        "betas": [0.9, 0.98],
        "epsilon": 1e-08,
        "weight_decay": 0.001,
        "clip_norm": 5.0,
        "precision": "auto",
        "pretrained": False,
        "bert": "google-bert/bert-base-uncased",
    },
    "data": {
        "protocol": "balanced",
        "fraction": 1.0,
        "holdout": 0.1,
        "split_seed": 0,
        "captions": True,
        "min_word_count": 2,
        "max_history": 64,
    },
    "eval": {
        "controls": True,
        "eval_batch_size": 128,
        "eval_precision": "fp32",
        "beam": 5,
        "max_length": 30,
        "length_penalty": 1.0,
    },
}
FORMAT_1_PRESETS: dict[tuple[str, str], Values] = {
    ("dsr", "paper"): EARLIER_PRESETS["dsr", "paper"][0],
    ("dsr", "small"): EARLIER_PRESETS["dsr", "small"][0],
    ("scga", "small"): EARLIER_PRESETS["scga", "small"][0],
    ("scga", "paper"): EARLIER_PRESETS["scga", "paper"][0],
}
