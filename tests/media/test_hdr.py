"""HDR video, as phones record it."""

from pathlib import Path

import av
import numpy as np
import pytest

import vqa
from tests.helpers import painted, write_csv
from vqa.stores.features import ledger, nodes
from vqa.stores.features.store import Store

SDR = np.array([197, 46, 47])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def pq(light):
    """SMPTE ST 2084, with white at 203 nits."""
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    """BT.2100, on a display of 1,000 nits."""
    shown = light * 203 / 1000
    scene = shown * (shown @ [0.2627, 0.6780, 0.0593]) ** (-0.2 / 1.2)
    high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)


def hdr_video(path, curve):
    """Write one frame of the colour `SDR` as 10-bit HDR, with the transfer function `curve`."""
    red, green, blue = curve(TO_BT2020 @ (SDR / 255) ** 2.4)
    luma = 0.2627 * red + 0.6780 * green + 0.0593 * blue
    planes = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 10, width=64, height=48, pix_fmt="yuv420p10le")
        context = stream.codec_context
        context.color_trc, context.color_primaries = 16 if curve is pq else 18, 9
        context.colorspace, context.color_range = 9, 1
        frame = av.VideoFrame(64, 48, "yuv420p10le")
        for plane, level in zip(frame.planes, planes, strict=True):
            plane.update(np.full(plane.buffer_size // 2, round(level), np.uint16))
        for packets in (stream.encode(frame), stream.encode()):
            file.mux(packets)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("curve", [pq, hlg])
def test_it_is_tone_mapped_to_within_25_levels(curve):
    pixels = vqa.read_frames(hdr_video(Path("a.mp4"), curve), 1).pixels
    assert np.abs(pixels.mean((0, 1, 2)) - SDR).max() < 25


EXTRACT = "extract", "--videos", "videos", "--grid-frames", 1, "--parser", "none"


def make_set_old(store_path="features.zarr"):
    """Give the store's grids a recipe without "hdr", as one begun in store format 1 has."""
    store = Store(store_path)
    recipe = {key: value for key, value in store.recipe("grids").items() if key != "hdr"}
    nodes.replace_attributes(store.path, store.node("grids"), {"recipe": recipe})
    return store


@pytest.mark.slow
def test_a_set_begun_without_tone_mapping_refuses_new_hdr_videos_only(cli, by_colour):
    hdr_video(Path("videos/stored.mp4"), pq)
    cli(*EXTRACT, "--features", "grids")
    store = make_set_old()
    hdr_video(Path("videos/phone.mp4"), pq)
    painted("videos/sdr.mp4", "red")

    output = cli(*EXTRACT, "--features", "grids", code=3).text
    assert "phone.mp4: it is HDR" in output and "--name" in output
    assert "1 extracted, 1 already done, 1 failed" in output
    assert store.videos("grids") == ["sdr", "stored"]
    assert "hdr" not in store.recipe("grids")

    cli(*EXTRACT, "--name", "grids", "--name", "new", code=3)
    assert np.abs(store.read("new", "phone").features.ravel() - SDR).max() < 25
    assert list(ledger.failures(store)["phone"]) == ["grids"]

    cli(*EXTRACT, "--features", "grids", "--store", "other")
    assert "tone-mapped HDR videos (phone" in cli("store", "merge", "other", code=1).text


@pytest.mark.slow
@pytest.mark.parametrize("old_part", ["run", "store"])
def test_asking_and_predicting_refuse_hdr_for_an_old_recipe(cli, toy, by_colour, old_part):
    header = ("video", "split", "question", "answer")
    rows = [(name, "train", "What?", "red") for name in "abcd"] + [("e", "test", "What?", "red")]
    for name, *_ in rows:
        painted(f"videos/{name}.mp4", "red")
    write_csv(Path("videos/open.csv"), [header, *rows])
    cli(*EXTRACT, "--features", "grids")
    if old_part == "run":
        make_set_old()
    run = toy.train("dsr", "run", store="features.zarr")
    store = make_set_old()
    phone = hdr_video(Path("new/phone.mp4"), pq)
    write_csv(Path("new/more.csv"), [header, ("phone", "test", "What?", "red")])

    assert "phone.mp4: it is HDR" in cli("predict", run, "--videos", "new", code=1).text
    assert "phone" not in store.videos("grids")
    if old_part == "run":
        assert "it is HDR" in cli("ask", phone, "What?", "--run", run, code=1).text
        cli("ask", "videos/a.mp4", "What?", "--run", run)
    else:
        cli("ask", phone, "What?", "--run", run)
