"""The stages of `vqa demo`: make the data set, extract its features and train both models."""

from pathlib import Path
from typing import Any

from vqa.commands import demo_dataset
from vqa.common.console import say, warn
from vqa.common.errors import VqaError
from vqa.extract.parsing import ParserUnavailable, find_parser
from vqa.pipeline import extract_features, train_model

EXTRACTION_OPTIONS: dict[str, Any] = {
    "grid_frames": 4,
    "grid_size": 224,
    "object_frames": 2,
    "objects": 3,
    "min_score": 0.0,
}
PRESETS = {"dsr": "best", "scga": "small"}
SETTINGS: dict[str, dict[str, Any]] = {
    # One query with one point is enough for these questions, and makes --explain easy to read.
    "dsr": {"epochs": 20, "batch_size": 24, "queries": 1, "points": 1, "feature_dropout": 0.5},
    "scga": {
        "epochs": 20,
        "width": 64,
        "hidden": 128,
        "batch_size": 32,
        "group": 4,
        "length_penalty": 0.0,
    },
}


def _prepare_videos(demo_folder: Path) -> Path:
    """Write the demo's data set unless an earlier demo finished it, and return its folder."""
    video_folder = demo_folder / "videos"
    # This file marks the folder as the demo's. It stays empty until all the videos are written.
    marker = demo_folder / ".vqa-demo"
    if not marker.exists() and any(demo_folder.glob("*")):
        raise VqaError(f"{demo_folder} holds other files. Give --folder a new or empty folder.")
    if marker.exists() and marker.read_text():
        say(f"Step 1 of 4: the videos and questions are already in {video_folder}.")
        return video_folder

    say(f"Step 1 of 4: drawing videos of coloured balls, with questions, in {video_folder}.")
    demo_folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    demo_dataset.write_dataset(video_folder)
    marker.write_text("drawn")
    return video_folder


def _choose_parser() -> str | None:
    """Return the value for --parser: None for spaCy's default model, or "none" if it is missing."""
    try:
        find_parser(None, {})
    except ParserUnavailable:
        warn(
            "spaCy's English model is not installed, so the demo uses --parser none, and DSR does "
            "not use the questions' grammar. To install it: python -m spacy download en_core_web_sm"
        )
        return "none"
    return None


def run_stages(demo_folder: Path) -> list[Path]:
    """Make the videos, extract their features and train both models. Return the run folders."""
    video_folder = _prepare_videos(demo_folder)

    store = demo_folder / "features.zarr"
    say(f"\nStep 2 of 4: extracting the videos' features into {store}.")
    extract_features(
        video_folder, store=store, detector="detr", parser=_choose_parser(), **EXTRACTION_OPTIONS
    )

    run_folders = []
    for model, settings in SETTINGS.items():
        say(f"\nStep 3 of 4: training the model {model}.")
        run_folder = demo_folder / "runs" / model
        train_model(model, store, run=run_folder, preset=PRESETS[model], settings=settings)
        run_folders.append(run_folder)
    return run_folders
