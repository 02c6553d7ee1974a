"""Transparent videos are drawn over white."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from vqa.media import frames
from vqa.media.sampling import DecodeSettings

FORMATS = {
    "png.mov": ("png", "rgba"),
    "animation.mov": ("qtrle", "argb"),
    "prores.mov": ("prores_ks", "yuva444p10le"),
    "vp8.webm": ("libvpx", "yuva420p"),
    "vp9.webm": ("libvpx-vp9", "yuva420p"),
    "raw.avi": ("rawvideo", "bgra"),
    "pictures": None,
}


def black_video(name, opacities):
    """Write a black video whose three vertical stripes have these opacities."""
    rgba = np.zeros((48, 96, 4), np.uint8)
    rgba[..., 3] = np.repeat(opacities, 32)
    path = Path(name)
    if FORMATS[path.name] is None:
        path.mkdir(parents=True)
        for number in range(3):
            Image.fromarray(rgba).save(path / f"{number}.png")
        return path
    codec, pixel_format = FORMATS[path.name]
    with av.open(name, "w") as file:
        options = {"auto-alt-ref": "0"} if "vpx" in codec else {}
        stream = file.add_stream(codec, 10, options, width=96, height=48, pix_fmt=pixel_format)
        for _ in range(3):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgba, "rgba")))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_it_is_drawn_over_white(name):
    path = black_video(name, [0, 128, 255])
    for span in (None, (0.1, 0.3)):
        decoded = frames.decode(path, [2], DecodeSettings(max_side=48), span=span)
        stripes = decoded.frames[0].pixels[:, 12, 8::16].mean((0, 2))
        assert stripes == pytest.approx([255, 127, 0], abs=4)
        assert "over white" in decoded.decoder


@pytest.mark.parametrize("name", FORMATS)
def test_an_opaque_alpha_channel_changes_nothing(name):
    decoded = frames.decode(black_video(name, [255] * 3), [2])
    assert decoded.frames[0].pixels.max() <= 2
    assert decoded.decoder in ("pyav", "pillow")


def test_the_unused_byte_of_a_screen_recording_is_not_transparency():
    assert frames.decode(black_video("raw.avi", [0] * 3), [2]).frames[0].pixels.max() == 0
