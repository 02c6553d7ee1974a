"""`vqa extract --features sound`, against the library's own outputs and through the commands."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import vqa
from tests import audio_models, tiny_models
from tests.helpers import write_csv
from tests.media.films import Stretch, overwrite_packet, tone, write_film
from vqa.extract.extractors.sound import SoundExtractor
from vqa.extract.networks.loaded import Networks
from vqa.extract.recipes import RecipeOptions
from vqa.stores.features import ledger
from vqa.stores.features.store import Store

pytestmark = pytest.mark.slow
RATE = 16_000
HERTZ = {"red": 200, "green": 1000, "blue": 4000}


@pytest.fixture(autouse=True)
def _fresh_worker(in_process, monkeypatch):
    monkeypatch.setattr("vqa.extract.cluster.worker._networks_by_key", {})


def load(folder):
    spec = SoundExtractor().resolve(RecipeOptions(audio_encoder=folder), pinned=None)
    return Networks({"sound": spec}, "fp32", torch.device("cpu"))


@torch.inference_mode()
def library_steps(folder, samples):
    """Return the mean of the library's hidden states in each tenth of a second of the sound."""
    model = transformers.AutoModel.from_pretrained(folder)
    feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = feature_extractor(samples, sampling_rate=RATE, return_tensors="pt")
    encoder = model.encoder if model.config.model_type == "whisper" else model
    (states,) = encoder(**inputs).last_hidden_state
    step_count = 10 * len(samples) // RATE
    if model.config.model_type == "audio-spectrogram-transformer":
        return states[2:].reshape(3, 101, -1).mean(0)[:step_count]
    return torch.stack([step.mean(0) for step in states.split(5)[:step_count]])


@pytest.mark.parametrize(
    ("family", "window"), [("whisper", 30), ("wav2vec2", 10), ("wavlm", 10), ("ast", 10)]
)
def test_vectors_are_the_librarys_own_and_none_is_of_padding(family, window):
    folder = getattr(audio_models, family)(Path(family))
    seconds = window + 3
    samples = np.random.default_rng(0).normal(0, 0.1, seconds * RATE).astype(np.float32)
    path = write_film("a.mkv", seconds, [Stretch(0, samples)], fps=1, codec="pcm_f32le", rate=RATE)
    networks = load(folder)

    whole = networks(networks.decode(path))["sound"]
    windows = np.split(samples, [window * RATE])
    expected = torch.cat([library_steps(folder, part) for part in windows])
    assert np.allclose(whole.features, expected, atol=3e-3)
    assert whole.seconds == pytest.approx(np.arange(0.05, seconds, 0.1))

    span = networks(networks.decode(path, (1.5, 3.5)))["sound"]
    expected = library_steps(folder, samples[3 * RATE // 2 : 7 * RATE // 2])
    assert np.allclose(span.features, expected, atol=3e-3)
    assert span.seconds == pytest.approx(np.arange(1.55, 3.5, 0.1))

    instant = networks(networks.decode(path, (1, 1.01)))["sound"]
    assert instant.seconds == pytest.approx([1.005])


def test_a_model_that_reads_no_sound_is_refused():
    with pytest.raises(vqa.VqaError, match="does not read sound"):
        load(tiny_models.dinov2(Path("dino")))


def test_damage_to_one_track_costs_only_the_sets_that_read_it(cli):
    for name in ("good", "bad_sound", "bad_picture"):
        write_film(f"videos/{name}.mp4", 2, [Stretch(0, tone(2))], flash_at=1)
    overwrite_packet(Path("videos/bad_sound.mp4"), "audio")
    overwrite_packet(Path("videos/bad_picture.mp4"), "video")
    write_film("videos/mute.mp4", 2)
    extract = "extract", "--videos", "videos", "--features", "frames,sound"
    encoder = "--audio-encoder", audio_models.wav2vec2(Path("encoder"))

    assert "Would extract 4 of 4" in cli(*extract, *encoder, "--dry-run").text
    text = cli(*extract, *encoder, code=3).text
    assert "bad_sound.mp4: for sound, its sound track is damaged" in text
    store = Store("features.zarr")
    assert store.videos("frames") == ["bad_sound", "good", "mute"]
    assert store.videos("sound") == ["bad_picture", "good", "mute"]
    failed_sets = {video: list(reasons) for video, reasons in ledger.failures(store).items()}
    assert failed_sets == {"bad_picture": ["frames"], "bad_sound": ["sound"]}
    assert store.read("sound", "mute").features.shape == (0, 16)

    for name in ("bad_sound", "bad_picture"):
        write_film(f"videos/{name}.mp4", 2, [Stretch(0, tone(2))])
    assert "2 extracted, 2 already done" in cli(*extract).text  # The store has the recipe.
    assert not ledger.failures(store)
    cli("store", "verify")


def write_tones_and_questions(folder, names, split):
    """Write grey videos with a tone each, and a question whose answer is the tone's name.

    Each has its own name as a subtitle, so that it is no copy of another.
    """
    rows = [("video", "question", "answer")]
    for index, name in enumerate(names):
        answer = list(HERTZ)[index % len(HERTZ)]
        samples = tone(1, HERTZ[answer], RATE)
        write_film(f"{folder}/{name}.mp4", 1, [Stretch(0, samples)], rate=RATE, cues=[(0, 1, name)])
        rows.append((name, "What came first?", answer))
    write_csv(Path(folder, f"{split}.csv"), rows)


def test_a_run_on_sound_answers_about_new_videos(cli, toy):
    write_tones_and_questions("videos", "abcdefghijklmnopqr", "train")
    write_tones_and_questions("videos", "stu", "test")
    encoder = audio_models.whisper(Path("encoder"))
    for shard in ("0/2", "1/2"):
        cli(
            *("extract", "--videos", "videos", "--dataset", "open", "--parser", "none"),
            *("--features", "sound", "--audio-encoder", encoder, "--shard", shard),
        )
    run = toy.train("dsr", "run", store="features.zarr", features="sound", epochs=40)
    assert str(encoder) in cli("fetch", "--run", run).out

    write_tones_and_questions("new", "xyz", "test")
    (result,) = vqa.predict(run, "other.zarr", videos="new")
    assert result["metrics"]["accuracy"] == 1
    moved = encoder.rename("moved")
    model = vqa.load_run(run, weights=moved)
    assert model.ask("new/y.mp4", "What came first?", explain="y.png").text == "green"
    overwrite_packet(Path("new/z.mp4"), "audio")
    with pytest.raises(vqa.VqaError, match=r"z\.mp4: its sound track is damaged"):
        model.ask("new/z.mp4", "What came first?")
    assert model.ask(write_film("mute.mp4", 1), "What came first?").text in HERTZ
