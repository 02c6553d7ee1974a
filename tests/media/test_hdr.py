"""HDR video, as phones record it."""

from pathlib import Path

import av
import numpy as np
import pytest

import vqa
from tests.helpers import write_video
from vqa.stores.features import nodes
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


@pytest.mark.parametrize("curve", [pq, hlg])
def test_it_is_tone_mapped_to_within_25_levels(curve):
    pixels = vqa.read_frames(hdr_video(Path("a.mp4"), curve), 1).pixels
    assert np.abs(pixels.mean((0, 1, 2)) - SDR).max() < 25


def test_a_set_that_began_without_tone_mapping_goes_on_without_and_says_so(cli, by_colour):
    how = "--features", "grids", "--grid-frames", 1
    write_video(Path("videos/sdr.mp4"), [np.full((48, 64, 3), SDR, np.uint8)])
    cli("extract", "--videos", "videos", *how)
    old = Store("features.zarr")
    recipe = {key: value for key, value in old.recipe("grids").items() if key != "hdr"}
    nodes.restore_metadata(old.path, old.node("grids"), {"recipe": recipe})

    hdr_video(Path("videos/phone.mp4"), pq)
    assert "phone: HDR, and not tone-mapped" in cli("extract", "--videos", "videos", *how).text
    cli("extract", "--videos", "videos", *how, "--store", "new")
    was, now = (one.read("grids", "phone").features.ravel() for one in (old, Store("new")))
    assert np.abs(now - SDR).max() < 25 < np.abs(was - SDR).max()
    assert "tone-mapped HDR videos (phone)" in cli("store", "merge", "new", code=1).text
