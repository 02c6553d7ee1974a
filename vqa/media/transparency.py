"""Drawing transparent frames over white, as FFmpeg's GIF decoder does by itself."""

from typing import cast

import av
import numpy as np
from PIL import Image

from vqa.common.errors import VideoError
from vqa.media.containers import VideoStream

# WebM keeps the alpha channel beside the picture, where FFmpeg's own decoders do not look.
_WEBM_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def open_decoder(stream: VideoStream) -> av.VideoCodecContext:
    """Return a decoder for the stream whose frames have its alpha channel, if it has one."""
    usual = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    # A transparent WebM has this tag, and only libvpx decodes its alpha channel.
    if tags.get("alpha_mode") != "1" or usual.name not in _WEBM_ALPHA_DECODERS:
        return usual
    name = _WEBM_ALPHA_DECODERS[usual.name]
    if name not in av.codecs_available:
        raise VideoError("it is transparent, and this FFmpeg lacks libvpx. Install av from PyPI.")
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    decoder.colorspace = usual.colorspace
    decoder.color_range = usual.color_range
    return decoder


def frame_over_white(frame: av.VideoFrame, stream: VideoStream) -> av.VideoFrame | None:
    """Return a decoded frame drawn over white, or None if that would not change it."""
    has_alpha = any(component.is_alpha for component in frame.format.components)
    # FFmpeg's GIF decoder has already drawn its frames over white.
    if stream.codec_context.name == "gif" or not (has_alpha or frame.format.has_palette):
        return None
    rgba = frame.to_ndarray(format="rgba")
    if stream.container.format.name == "avi" and not rgba[..., 3].any():
        return None  # Screen recorders write 32-bit pixels, and leave the fourth byte at zero.
    drawn = picture_over_white(Image.fromarray(rgba))
    if drawn is None:
        return None
    return av.VideoFrame.from_ndarray(np.asarray(drawn), "rgb24")


def picture_over_white(picture: Image.Image) -> Image.Image | None:
    """Return a picture drawn over white, in RGB, or None if it is opaque."""
    if not picture.has_transparency_data:
        return None
    rgba = picture.convert("RGBA")
    if np.asarray(rgba.getchannel("A")).min() == 255:
        return None
    drawn = Image.new("RGB", rgba.size, "white")
    drawn.paste(rgba, mask=rgba)
    return drawn
