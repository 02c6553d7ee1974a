"""`vqa extract --features speech`: where each video's lines come from."""

from pathlib import Path

import pytest

from tests.extract.test_transcription import ToneReader, beeps, tiny_whisper
from tests.helpers import write_csv, write_json
from tests.media.films import Stretch, write_film
from vqa import VqaError
from vqa.extract.extractors.speech import SpeechExtractor
from vqa.extract.recipes import RecipeOptions
from vqa.stores.features.store import Store

EXTRACT = ("extract", "--videos", "videos", "--features", "speech", "--store", "store")
SRT = "1\n00:00:00,500 --> 00:00:01,500\nHello\n\n2\n00:00:02,000 --> 00:00:03,000\nBye\n"
SRT_LINES = [(0.5, 1.5, "Hello"), (2, 3, "Bye")]


@pytest.fixture(autouse=True)
def _no_cached_models(in_process, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("vqa.extract.cluster.worker._networks_by_key", {})


def film(name, **options):
    """Write a video in which the word w3 is said at 1 s."""
    sound = [Stretch(0, beeps(4, [1]))]
    return write_film(f"videos/{name}.mkv", 4, sound, codec="pcm_s16le", rate=16_000, **options)


def stored(video):
    speech = Store("store").read("speech", video)
    return speech.origin, speech.lines


@pytest.mark.slow
def test_lines_come_from_a_file_or_else_a_stream_or_else_whisper(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("vqa.extract.networks.whisper.Whisper", lambda *_: ToneReader())
    cues = [(1, 2, "<i>In the</i>\nstream")]
    film("file", cues=cues).with_suffix(".en.srt").write_text(SRT)
    film("stream", cues=cues)
    film("spoken")
    write_film("videos/mute.mp4", 1)
    cli(*EXTRACT, "--transcriber", tiny_whisper(tmp_path / "whisper"))
    assert stored("file") == ("subtitle file", SRT_LINES)
    assert stored("stream") == ("subtitle stream", [(*cues[0][:2], "In the stream")])
    assert stored("mute") == ("no sound track", [])
    origin, (line,) = stored("spoken")
    assert (origin, line.text, line.start) == ("transcriber", "w3", pytest.approx(1, abs=0.1))
    cli("store", "export", "speech.h5", "--store", "store")


@pytest.mark.slow
def test_videos_fail_alone_and_are_read_again_when_their_subtitles_change(cli):
    for name in ("good", "damaged", "spoken"):
        film(name)
    Path("subs").mkdir()
    Path("subs/good.srt").write_text(SRT)
    Path("subs/damaged.srt").write_text(SRT[:-15])
    text = cli(*EXTRACT, "--subtitles", "subs", code=3).text
    assert "damaged.srt are damaged (line 6" in text
    assert "needs Whisper" in text
    assert Store("store").videos("speech") == ["good"]

    for name in ("good", "damaged", "spoken"):
        Path(f"subs/{name}.srt").write_text(SRT.replace("Bye", name))
    cli(*EXTRACT)  # The store remembers the folder, and no video needs Whisper now.
    for name in ("good", "damaged", "spoken"):
        assert stored(name) == ("subtitle file", [SRT_LINES[0], (2, 3, name)])


@pytest.mark.slow
def test_a_span_gets_the_lines_that_are_shown_in_it(cli):
    film("clip").with_suffix(".srt").write_text(SRT)
    spans = [(0, 2), (1.5, 2), (2.5, 4)]
    rows = [("clip", "What?", "this", *span) for span in spans]
    write_csv(Path("train.csv"), [("video", "question", "answer", "start", "end"), *rows])
    cli(*EXTRACT, "--annotations", "train.csv", "--parser", "none")
    lines = [stored(span)[1] for span in Store("store").videos("speech")]
    assert lines == [SRT_LINES[:1], [], SRT_LINES[1:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subtitles": "absent"}, "is not a folder"),
        ({"subtitles": "."}, "holds no subtitle files"),
        ({"transcriber": "."}, "is a wav2vec2 model"),
    ],
)
def test_wrong_options_are_refused_before_any_work(options, message):
    write_json(Path("config.json"), {"model_type": "wav2vec2"})
    with pytest.raises(VqaError, match=message):
        SpeechExtractor().resolve(RecipeOptions(**options), pinned=None)


def test_a_run_needs_neither_its_subtitle_folder_nor_a_download():
    Path("clip.srt").write_text(SRT)
    extractor = SpeechExtractor()
    recipe = extractor.resolve(RecipeOptions(subtitles="."), pinned=None).recipe
    assert extractor.resolve_for_run(RecipeOptions(), recipe).recipe == recipe
    recipe.sources["subtitles"] += "/gone"
    assert extractor.resolve_for_run(RecipeOptions(), recipe).recipe.subtitle_folder is None
