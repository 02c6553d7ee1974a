"""Sound and subtitles are on the clock of the frames, whatever the file's timestamps."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vqa
from tests.media.films import (
    FPS,
    GREY,
    Stretch,
    beep_in_silence,
    overwrite_packet,
    tone,
    write_film,
)
from vqa.common.errors import VideoError
from vqa.extract.inputs import AudioRequest, SpeechRequest, decode_clips
from vqa.media import decoder_process

RATE = 16_000
FORMATS = ["mp4", "mkv", "mov", "ts"]
# The picture's first timestamp, and each stretch of sound's start and length. The beep and the
# flash are half a second into the last stretch.
TIMINGS = {
    "plain": (0, [(0, 4)]),
    "late sound": (0, [(1.4, 2.6)]),
    "late picture": (1, [(0, 1.024), (1.024, 3)]),
    "offset": (100, [(100.6, 3)]),
    "gaps": (0, [(0, 0.8), (1.2, 0.5), (2.7, 1.3)]),
}


def read_input(path, request, span=None):
    ((_, decoded),) = decode_clips(Path(path), {"set": request}, [span] if span else None, 60)
    return decoded.inputs["set"]


def read_samples(path, span=None):
    return read_input(path, AudioRequest(RATE), span).read(0, np.inf)


def beep_times(samples):
    """Return the second at which each beep begins."""
    loud = np.flatnonzero(np.abs(samples) > 0.2)
    return (loud[np.diff(loud, prepend=-RATE) > RATE // 10] / RATE).tolist()


def flash_times(path):
    frames = vqa.read_frames(path, 512)
    return np.unique(frames.seconds[frames.pixels.mean((1, 2, 3)) > 200]).tolist()


def beep_and_flash_error(suffix, timing):
    """Write a beep and a flash at one instant, and return how far apart they are read."""
    picture_start, stretches = TIMINGS[timing]
    *quiet, (last_start, last_length) = stretches
    instant = round((last_start + 0.5) * FPS) / FPS
    sound = [Stretch(start, np.zeros(round(48_000 * length))) for start, length in quiet]
    sound.append(Stretch(last_start, beep_in_silence(last_length, instant - last_start)))
    path = write_film(f"a.{suffix}", 4, sound, start=picture_start, flash_at=instant)
    (beep,) = beep_times(read_samples(path))
    (flash,) = flash_times(path)
    return abs(beep - flash)


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_beep_and_a_flash_stay_together(suffix, timing):
    assert beep_and_flash_error(suffix, timing) < 0.03


def join(*pieces):
    Path("joined.ts").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    return Path("joined.ts")


def capture(name, start, rate=48_000, layout="mono", codec="aac"):
    sound = [Stretch(start, beep_in_silence(2, 1, rate))]
    return write_film(
        name, 2, sound, start=start, flash_at=start + 1, rate=rate, layout=layout, codec=codec
    )


@pytest.mark.parametrize("second_start", [1, 600])
def test_joined_captures_may_change_their_clock_rate_and_layout(second_start):
    path = join(capture("0.ts", 1), capture("1.ts", second_start, rate=22_050, layout="5.1"))
    assert flash_times(path) == pytest.approx([1, 3])
    assert beep_times(read_samples(path)) == pytest.approx([1, 3], abs=0.03)


def test_a_joined_capture_without_sound_is_silent():
    path = join(capture("0.ts", 1), write_film("1.ts", 2, start=1), capture("2.ts", 1))
    assert beep_times(read_samples(path)) == pytest.approx([1, 5], abs=0.03)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.mp4", "aac", 8000, "mono"),
        ("a.mp4", "aac", 44_100, "7.1"),
        ("a.mp4", "ac3", 48_000, "5.1(side)"),
        ("a.mkv", "libopus", 48_000, "stereo"),
        ("a.mkv", "flac", 96_000, "stereo"),
        ("a.mkv", "pcm_s16le", 16_000, "hexadecagonal"),
        ("a.mov", "pcm_s24le", 11_025, "stereo"),
        ("a.mkv", "libmp3lame", 22_050, "stereo"),
        ("a.ts", "mp2", 32_000, "stereo"),
    ],
)
def test_any_rate_and_layout_gives_the_same_tone(name, codec, rate, layout):
    sound = [Stretch(0, tone(2, 100, rate))]
    samples = read_samples(write_film(name, 2, sound, codec=codec, rate=rate, layout=layout))
    assert samples.dtype == np.float32 and len(samples) == 2 * RATE
    second = samples[RATE // 2 : -RATE // 2]
    assert np.abs(np.fft.rfft(second)).argmax() == 100
    assert second.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.1)


def test_spans_share_one_decoding_and_read_only_their_own_samples(monkeypatch):
    samples = np.random.default_rng(0).uniform(-1, 1, 4 * RATE).astype(np.float32)
    path = write_film("a.mkv", 4, [Stretch(0, samples)], codec="pcm_f32le", rate=RATE)
    requests = []
    real_ask = decoder_process.ask
    monkeypatch.setattr(decoder_process, "ask", lambda *how: requests.append(how) or real_ask(*how))
    spans = [(1, 2.5), (3, 5), (0.5, None), (9, 10)]
    decoded = dict(decode_clips(path, {"set": AudioRequest(RATE)}, spans, 60))
    assert len(requests) == 1
    assert "the video ends at 4.0 s" in decoded.pop(3).reason
    for index, (start, end) in enumerate([(1, 2.5), (3, 4), (0.5, 4)]):
        expected = samples[round(start * RATE) : round(end * RATE)]
        assert np.array_equal(decoded[index].inputs["set"].read(0, 99), expected)
    assert [clip.cut_short for clip in decoded.values()] == [False, True, False]


def test_a_silent_film_and_a_folder_have_no_track():
    Path("folder").mkdir()
    for number in range(3):
        Image.fromarray(GREY).save(f"folder/{number}.png")
    for path in (write_film("a.mp4", 1), "folder"):
        assert not read_input(path, AudioRequest(RATE)).has_track
        sources = read_input(path, SpeechRequest())
        assert sources.cues() is None and not sources.audio(RATE).has_track


@pytest.mark.parametrize("byte", [0, 0x55])
def test_damaged_sound_is_named_and_spares_the_frames(byte):
    path = overwrite_packet(write_film("a.mp4", 2, [Stretch(0, tone(2))]), "audio", byte)
    with pytest.raises(VideoError, match="sound track is damaged"):
        read_samples(path)
    assert len(vqa.read_frames(path, 4).pixels) == 4
    assert read_input(path, SpeechRequest()).cues() is None  # The sound is not decoded for this.


def test_a_damaged_picture_spares_the_sound():
    path = write_film("a.mp4", 2, [Stretch(0, tone(2))], flash_at=1)
    intact = read_samples(path)
    overwrite_packet(path, "video")
    with pytest.raises(VideoError, match="zeroed"):
        vqa.read_frames(path, 4)
    assert np.array_equal(read_samples(path), intact)


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_a_truncated_file_has_no_sound_either(suffix):
    path = write_film(f"a.{suffix}", 4, [Stretch(0, tone(4))])
    path.write_bytes(path.read_bytes()[:20_001])
    with pytest.raises(VideoError, match="truncated"):
        read_samples(path)


@pytest.mark.parametrize("start", [0, 100])
@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_cues_are_on_the_clock_of_the_frames(suffix, start):
    cues = [(start + 1, start + 1.5, "Où, là?"), (start + 2, start + 3, "one\ntwo")]
    path = write_film(f"a.{suffix}", 4, start=start, cues=cues)
    sources = read_input(path, SpeechRequest(), span=(2, 9))
    assert sources.path == path and sources.interval == (2, 4)
    assert sources.cues() == [(1, 1.5, "Où, là?"), (2, 3, r"one\Ntwo")]
