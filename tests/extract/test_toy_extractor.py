"""A new extractor takes one file, like the top of this one, and one row in the table."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import COLOURS, PAINT, painted, write_csv
from vqa.extract.extractors import table
from vqa.extract.extractors.base import Download, Extractor, FeatureSpec
from vqa.extract.recipes import FrameRecipe
from vqa.stores.features.kinds import Grids, Vectors
from vqa.stores.features.store import Store
from vqa.workflows.fetching import list_downloads


@dataclass(frozen=True, kw_only=True)
class ToyRecipe(FrameRecipe):
    frames: int = 4


class ToyExtractor(Extractor[ToyRecipe]):
    """Gives the mean colour of each pair of frames, timed at the middle of the pair."""

    name = "toy"
    kind = "grids"

    def parse_recipe(self, stored):
        return ToyRecipe.from_stored(stored)

    def resolve(self, options, pinned):
        defaults = pinned or ToyRecipe()
        recipe = ToyRecipe(**defaults.frame_settings(options.grid_frames, options.folder_fps))
        return FeatureSpec(self, recipe)

    def input_request(self, recipe):
        return recipe.frame_request()

    def load_network(self, spec, device, precision):
        return lambda clips: [self.compute(clip) for clip in clips]

    def downloads(self, options):
        return [Download("The toy's weights", lambda: "nowhere")]

    def compute(self, clip):
        colours = clip.pixels.mean((1, 2)).reshape(-1, 2, 3).mean(1) / 255
        seconds = clip.seconds.reshape(-1, 2).mean(1)
        return Grids(colours[:, None, None].astype(np.float16), seconds)


class ToyVectorExtractor(ToyExtractor):
    kind = "vectors"

    def compute(self, clip):
        return Vectors(super().compute(clip).features[:, 0, 0])


@pytest.fixture(params=[ToyExtractor(), ToyVectorExtractor()], ids=["grids", "vectors"])
def extractor(request, in_process, monkeypatch):
    monkeypatch.setattr("vqa.extract.cluster.worker._networks_by_key", {})
    table.EXTRACTORS.append(request.param)
    yield request.param
    table.EXTRACTORS.remove(request.param)


def write_videos_and_questions(folder, names, split):
    """Write videos of one colour each, with a question about that colour."""
    rows = [("video", "question", "answer")]
    for index, name in enumerate(names):
        colour = COLOURS[index % len(COLOURS)]
        painted(f"{folder}/{name}.mp4", colour, each=8)
        rows.append((name, "What came first?", colour))
    write_csv(Path(folder, f"{split}.csv"), rows)


@pytest.mark.slow
def test_one_row_in_the_table_serves_every_command(cli, toy, extractor):
    write_videos_and_questions("videos", range(18), "train")
    write_videos_and_questions("videos", "abc", "test")
    extract = "extract", "--videos", "videos", "--dataset", "open", "--parser", "none"

    assert "Would extract 21 of 21" in cli(*extract, "--features", "toy", "--dry-run").text
    assert "21 extracted" in cli(*extract, "--features", "toy").text
    assert "0 extracted, 21 already done" in cli(*extract, "--features", "toy").text
    assert "0 extracted, 21 already done" in cli(*extract, "--name", "toy").text
    assert "frames was 4, now 2" in cli(*extract, "--name", "toy", "--grid-frames", 2, code=1).text
    assert (
        "holds toy, not grids" in cli(*extract, "--name", "toy", "--features", "grids", code=1).text
    )
    cli("store", "verify")
    assert "The toy's weights" in list_downloads("detr", [], "none", {})

    store = vqa.open_store()
    assert store.features() == {"toy": extractor.kind}
    assert Store("features.zarr").recipe("toy")["extractor"] == "toy"
    red = store.read("a", "toy")
    assert np.allclose(255 * red.features.reshape(2, 3), PAINT["red"], atol=5)
    if extractor.kind == "grids":
        assert red.seconds.tolist() == pytest.approx([0.2, 0.6])

    run = toy.train("dsr", "run", store="features.zarr", features="toy", epochs=40)
    write_videos_and_questions("new", "xyz", "test")
    assert vqa.load_run(run).ask("new/y.mp4", "What came first?").text == "green"
    (result,) = vqa.predict(run, "other.zarr", videos="new")
    assert result["metrics"]["accuracy"] == 1


def test_a_recipe_of_an_unknown_extractor_is_refused():
    with pytest.raises(vqa.VqaError, match=r"does not have \(toy\)"):
        table.extractor_for_recipe("mine", {"extractor": "toy", "backbone": "resnet50"})


def test_reading_the_table_loads_no_torch():
    script = "import sys, vqa.extract.extractors.table; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
