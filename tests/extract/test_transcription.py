"""Transcribing: equality with the library, the lines' times, and sounds that hold no words."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests.media.films import Stretch, tone, write_film
from vqa.extract.networks.transcription import is_speech, token_seconds, transcribe
from vqa.extract.networks.whisper import Decoding, Whisper, count_looped_tokens
from vqa.media.tracks import Tracks
from vqa.pretrained import hub

RATE = 16_000
CPU = torch.device("cpu")


def tiny_whisper(folder):
    """Save a random Whisper whose tokens are bytes, with the special tokens in the real order."""
    names = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
    specials = [f"<|{name}|>" for name in names.split()]
    ids = {token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), *specials])}
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[])
    end, start, english, german, translate, transcribe, _, no_timestamps = map(ids.get, specials)
    marks = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], end) | {
        "decoder_start_token_id": start,
        "begin_suppress_tokens": [end],
        "suppress_tokens": [0, *range(start, len(ids))],
    }
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        d_model=16,
        max_target_positions=20,
        init_std=0.5,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        **marks,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=no_timestamps,
        **marks,
    )
    model.save_pretrained(folder)
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_whisper_writes_the_librarys_own_tokens(tmp_path):
    folder = tiny_whisper(tmp_path)
    samples = tone(2, rate=RATE)
    inputs = transformers.WhisperFeatureExtractor()(samples, sampling_rate=RATE).input_features
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    expected = model.generate(torch.tensor(np.array(inputs)), task="transcribe", max_new_tokens=10)
    decoding = Whisper(folder, CPU, "fp32").decode(samples, max_no_speech=1)
    assert len(set(decoding.token_ids)) > 1
    assert decoding.token_ids == expected[0].tolist()


class ToneReader:
    """Stands in for Whisper. A beep of N hundred hertz that lasts 0.4 s is the word wN."""

    def __init__(self, max_words=99):
        self.max_words = max_words
        self.calls = 0

    def text_of(self, token_ids):
        return "".join(f" w{token_id}" for token_id in token_ids)

    def decode(self, samples, *, max_no_speech):
        assert len(samples) <= 30 * RATE
        self.calls += 1
        frames = samples[: len(samples) // 320 * 320].reshape(-1, 320)
        edges = np.flatnonzero(np.diff(frames.std(1) > 0.2, prepend=False, append=False))
        whole_beeps = [(first, stop) for first, stop in edges.reshape(-1, 2) if stop - first > 17]
        middles = [(first + stop) // 2 for first, stop in whole_beeps[: self.max_words]]
        if not middles:
            return None
        spectra = abs(np.fft.rfft(frames[middles]))  # in steps of 50 Hz
        return Decoding(
            no_speech_probability=0,
            token_ids=(spectra.argmax(1) // 2).tolist(),
            log_probabilities=np.zeros(len(middles)),
            log_probabilities_in_silence=np.full(len(middles), -6),
            attention=np.eye(1500)[middles],
        )


def audio_of(samples, interval=None):
    seconds = len(samples) / RATE
    sound = [Stretch(0, samples)]
    path = write_film("film.mkv", seconds, sound, fps=1, codec="pcm_s16le", rate=RATE)
    return Tracks(path, deadline=60).audio(RATE, interval or (0, seconds))


def beeps(seconds, starts, noise=0.0):
    """Return sound with the words w3, w4 and so on at these times."""
    samples = np.random.default_rng(0).normal(0, noise, seconds * RATE).astype(np.float32)
    for number, start in enumerate(starts, 3):
        first = round(start * RATE)
        samples[first : first + 6400] += tone(0.4, 100 * number, RATE)
    return samples


@pytest.mark.parametrize("noise", [0, 0.02])
def test_lines_have_the_times_of_their_words_and_pauses_cost_no_windows(noise):
    starts = [12.3, 29.8, 71]
    reader = ToneReader()
    lines = transcribe(reader, audio_of(beeps(125, starts, noise)))
    assert [line.text for line in lines] == ["w3", "w4", "w5"]
    assert [line.start for line in lines] == pytest.approx(starts, abs=0.05)
    assert [line.end - 0.4 for line in lines] == pytest.approx(starts, abs=0.15)
    assert reader.calls == 1


@pytest.mark.parametrize("max_words", [99, 24])
def test_no_word_is_lost_at_a_windows_border_or_after_an_early_stop(max_words):
    starts = np.arange(70) * 0.9 + 0.1  # One of them lies across 30 s.
    lines = transcribe(ToneReader(max_words), audio_of(beeps(64, starts)))
    assert " ".join(line.text for line in lines).split() == [f"w{3 + i}" for i in range(70)]


def test_a_span_has_its_own_words_with_times_of_the_whole_video():
    (line,) = transcribe(ToneReader(), audio_of(beeps(10, [1, 5, 9]), interval=(4.03, 7)))
    assert (line.text, line.start) == ("w4", pytest.approx(5, abs=0.05))


@pytest.mark.parametrize(
    ("no_speech", "tokens", "heard", "in_silence", "expected"),
    [
        (0.3, 6, -1.2, -6, True),  # a sentence in noise
        (0.05, 2, -0.3, -4, True),  # one clear word
        (0.3, 3, -2, -5, False),  # a cry
        (0.05, 60, -0.4, -0.9, False),  # fluent text for music
    ],
)
def test_only_words_that_needed_the_sound_are_kept(no_speech, tokens, heard, in_silence, expected):
    scores = np.full(tokens, heard), np.full(tokens, in_silence)
    assert is_speech(Decoding(no_speech, [0] * tokens, *scores, np.eye(tokens))) == expected


def test_a_word_after_a_comma_stays_with_its_sentence():
    attention = np.zeros((5, 200))  # for: now , please . Next
    attention[[0, 1, 2, 2, 3, 4], [10, 20, 20, 150, 150, 150]] = [1, 1, 0.4, 0.6, 1, 1]
    seconds = token_seconds(attention, is_spoken=np.array([True, False, True, False, True]))
    assert seconds == pytest.approx([0.2, 0.2, 0.4, 0.4, 3])


def test_a_loop_is_cut_after_its_first_round():
    assert count_looped_tokens([9, *[1, 2, 3, 4] * 3]) == 8
    assert count_looped_tokens([9, *[1] * 12]) == 11
    assert count_looped_tokens([9, 1, 1, 1]) == 0


@pytest.mark.slow
def test_the_real_whisper_finds_no_words_in_music_noise_and_silence():
    generator = np.random.default_rng(0)
    fading = np.exp(-np.arange(6400, dtype=np.float32) / 3000)
    pitches = 220 * 2 ** (generator.choice([0, 2, 4, 7, 9], 70) / 12)
    notes = [(tone(0.4, hertz, RATE) + tone(0.4, 1.5 * hertz, RATE)) * fading for hertz in pitches]
    waves = generator.normal(0, 0.1, 20 * RATE) * np.sin(np.arange(20 * RATE) / RATE)
    samples = np.concatenate([*notes, waves, np.zeros(20 * RATE)], dtype=np.float32)
    folder = hub.pretrained_folder("openai/whisper-tiny", "", needs="speech processor")
    assert transcribe(Whisper(folder, CPU, "fp32"), audio_of(samples)) == []
