"""Videos with sound and subtitles, which tests and benchmarks write for themselves."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

FPS = 25
GREY = np.full((48, 64, 3), 90, np.uint8)
WHITE = np.full((48, 64, 3), 255, np.uint8)
# The header that FFmpeg's subtitle encoders need.
_ASS_HEADER = b"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Default,Arial,16

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""


class Stretch(NamedTuple):
    """Sound without a gap, which starts at a timestamp in seconds."""

    start: float
    samples: np.ndarray  # mono


def tone(seconds, hertz=440, rate=48_000):
    times = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * hertz * times)).astype(np.float32)


def beep_in_silence(seconds, beep_at, rate=48_000):
    samples = np.zeros(round(seconds * rate), np.float32)
    beep = tone(0.2, 1000, rate)
    first = round(beep_at * rate)
    samples[first : first + len(beep)] = beep
    return samples


def write_film(
    path,
    seconds,
    sound=(),
    *,
    start=0,
    flash_at=None,
    fps=FPS,
    codec="aac",
    rate=48_000,
    layout="mono",
    cues=(),
):
    """Write a grey video whose picture has timestamps from `start`, with stretches of sound.

    It turns white for a frame at the timestamp `flash_at`. A cue is (start, end, text).
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        picture = file.add_stream("libx264", fps, {"bf": "2"}, width=64, height=48)
        audio = file.add_stream(codec, rate, layout=layout) if sound else None
        packets = _subtitle_packets(file, cues) if cues else []
        flash_tick = None if flash_at is None else round(flash_at * fps)
        for tick in range(round(start * fps), round((start + seconds) * fps)):
            frame = av.VideoFrame.from_ndarray(WHITE if tick == flash_tick else GREY, "rgb24")
            frame.pts = tick
            packets += picture.encode(frame)
        packets += picture.encode()
        if audio:
            packets += _sound_packets(audio, sound)
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _sound_packets(stream, stretches):
    """Encode the stretches, with the same samples in every channel."""
    codec = stream.codec_context
    codec.open()
    frame_size = codec.frame_size or 1024
    packets = []
    for start, samples in stretches:
        for first in range(0, len(samples), frame_size):
            block = np.zeros(frame_size, np.float32)
            block[: len(samples) - first] = samples[first : first + frame_size]
            interleaved = block.repeat(codec.layout.nb_channels)[None]
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", codec.layout)
            frame.sample_rate, frame.time_base = codec.rate, Fraction(1, codec.rate)
            frame.pts = round(start * codec.rate) + first
            packets += stream.encode(frame)
    return packets + stream.encode()


def _subtitle_packets(file, cues):
    is_matroska = file.format.name == "matroska"
    stream = file.add_stream("subrip" if is_matroska else "mov_text")
    stream.codec_context.subtitle_header = _ASS_HEADER
    stream.time_base = Fraction(1, 1000)
    packets = []
    for start, end, text in cues:
        payload = text.encode()
        packet = av.Packet(payload if is_matroska else len(payload).to_bytes(2) + payload)
        packet.stream, packet.time_base = stream, Fraction(1, 1000)
        packet.pts = packet.dts = round(1000 * start)
        packet.duration = round(1000 * (end - start))
        packets.append(packet)
    return packets


def overwrite_packet(path, kind, byte=0):
    """Fill the largest packet in the middle of an MP4's "audio" or "video" with one byte."""
    with av.open(str(path)) as file:
        places = [(packet.size, packet.pos) for packet in file.demux(**{kind: 0}) if packet.size]
    size, position = max(places[len(places) // 3 : -len(places) // 3])
    data = bytearray(path.read_bytes())
    data[position : position + size] = bytes([byte]) * size
    path.write_bytes(data)
    return path
