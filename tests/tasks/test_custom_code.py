"""A custom model's results belong to its code, and its controls hide the true video."""

import json
from pathlib import Path

import pytest

import vqa
from vqa.stores.runs.folders import RunFolder

LOOKUP = """
import json, torch, vqa
from colours_of_videos import FIRST
class Lookup(vqa.Model):
    def loss(self, records, videos):
        raise AssertionError("It has nothing to learn.")
    def predict(self, records, videos):
        return [FIRST[record.video] for record in records]
"""


@pytest.fixture
def run(toy):
    first_colours = {video: colours[0] for video, (_, colours) in toy.videos.items()}
    Path("colours_of_videos.py").write_text(f"FIRST = {json.dumps(first_colours)}")
    Path("lookup.py").write_text(LOOKUP)
    return RunFolder(vqa.train_model("lookup.py", toy.store, dataset="open"))


def test_a_model_without_parameters_is_scored_and_its_records_name_the_swapped_video(run):
    (scores,) = run.results().splits
    assert run.training().steps == 0
    assert scores.controls["shuffled_frames"] == scores.metrics
    examples = list(run.lines(run.examples_file("test")))
    assert any(one["controls"]["swapped_video"] != one["prediction"] for one in examples)


@pytest.mark.parametrize("file", ["lookup.py", "colours_of_videos.py"])
def test_editing_the_model_or_a_file_that_it_imports_is_refused(run, toy, file):
    Path(file).write_text(Path(file).read_text() + "\nEDITED = True\n")
    for command in (
        lambda: vqa.train_model("lookup.py", toy.store, dataset="open"),
        lambda: vqa.predict(run.path, model="lookup.py"),
        lambda: vqa.load_run(run.path, model="lookup.py"),
    ):
        with pytest.raises(vqa.VqaError, match="code of lookup has changed"):
            command()
