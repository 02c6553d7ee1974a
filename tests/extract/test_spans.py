"""Questions about part of a video."""

import json
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests import helpers
from tests.helpers import COLOURS, clock_video, painted, read_clock, write_sheet
from vqa.datasets.layouts import recognise
from vqa.datasets.read_options import ReadOptions
from vqa.evaluate.controls import choose_swapped_clips
from vqa.media import frames, spans
from vqa.media.sampling import DecodeSettings
from vqa.stores.runs.folders import RunFolder

EXTRACT = ["extract", "--videos", "videos", "--features", "grids"]
EXTRACT += ["--grid-frames", 2, "--parser", "none"]


def read(text, **options):
    """Return the start and end of each record in a CSV file of this text."""
    (source,) = recognise(Path(write_sheet("train.csv", text)), ReadOptions(**options))
    return [(record.start, record.end) for _, record in source.read()]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start;end", "75.5;80"),
        ("Start Time;End Time", "75,5;80,0"),
        ("start_sec;end_sec", "1:15.5;1:20"),
        ("from;to", "00:01:15,500;00:01:20,000"),
        ("t_start;t_end", "75.5 s;80s"),
        ("start_ms;end_ms", "75500;80000"),
        ("ts", "75.5-80"),
        ("timestamps", "[75.5, 80]"),
    ],
)
def test_times_as_people_write_them(header, cells):
    assert read(f"video;question;answer;{header}\na;Who?;he;{cells}") == [(75.5, 80)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("5,2", "row 3: its span, 5 to 2 s, is reversed"),
        ("soon,2", "row 3: `start` is soon"),
        ("-1,2", "no time"),
    ],
)
def test_a_span_that_cannot_be_is_named_by_row(cells, message):
    text = f"video,question,answer,start,end\na,Who?,he,0,1\na,Who?,she,{cells}"
    with pytest.raises(vqa.VqaError, match=message):
        read(text)
    assert read(text, spans=False) == [(None, None)] * 2


def test_tvqas_times_are_used_only_on_request():
    rows = [
        {"q": "Who?", "qid": n, "vid_name": "v", "ts": ts, "answer_idx": 0}
        | {f"a{i}": str(i) for i in range(5)}
        for n, ts in enumerate(["1.5-3", "NaN-NaN"])
    ]
    Path("tvqa_val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for asked, expected in ((None, ["v", "v"]), (True, ["v#t=1.5,3", "v"])):
        (source,) = recognise(Path("tvqa_val.jsonl"), ReadOptions(spans=asked))
        assert [record.clip for _, record in source.read()] == expected


@pytest.mark.parametrize("buffered_bytes", [1, 1 << 29])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_each_span_gets_the_frames_at_its_own_midpoints(name, buffered_bytes, monkeypatch):
    monkeypatch.setattr(spans, "MAX_BUFFERED_BYTES", buffered_bytes)
    asked = [(8, 10), (0, 2), (1, 9), (1.2, 8.4), (2, 6), (9, 13), (6, None), (12, 13)]
    path = clock_video(Path(name), 100, options={"g": "12"})
    decoded = dict(spans.decode_spans(path, [2], asked, DecodeSettings()))
    assert "the video ends at 10.0 s" in decoded.pop(7).reason
    assert [list(map(read_clock, decoded[span].pixels)) for span in range(7)] == [
        [85, 95],
        [5, 15],
        [30, 70],
        [30, 66],
        [30, 50],
        [92, 97],
        [70, 90],
    ]
    assert [span for span, sampled in decoded.items() if sampled.cut_short] == [5]


@pytest.mark.slow
def test_each_question_sees_its_span_and_a_video_is_opened_once(cli, by_colour, monkeypatch):
    span_counts = []
    real_decode_each = frames.decode_each

    def counting_decode_each(path, counts, spans, *rest):
        span_counts.append(None if spans is None else len(spans))
        return real_decode_each(path, counts, spans, *rest)

    monkeypatch.setattr(frames, "decode_each", counting_decode_each)
    painted("videos/clip.mp4", "red", "blue", each=20)
    times = "0,2", "2,4", "3,4.2", ",", "0,2.0"
    rows = "video,start,end,question,answer\n" + "".join(f"clip,{span},What?,x\n" for span in times)
    write_sheet("videos/train.csv", rows + "clip,7,8,F?,x")
    output = cli(*EXTRACT, code=3).text
    assert (
        "1 span goes past the video's end" in output
        and "train.csv, row 7: its span starts at 7" in output
    )
    assert span_counts == [None, 4]

    write_sheet("videos/train.csv", rows)
    assert "0 extracted, 4 already done, 0 failed" in cli(*EXTRACT).text
    store = vqa.open_store()
    colours = [
        store.grids(record.clip).features.argmax(-1).ravel()
        for record in store.records("questions", "train")
    ]
    assert np.array_equal(colours, [[0, 0], [2, 2], [2, 2], [0, 2], [0, 0]])
    assert json.loads(cli("store", "info", "--json").out)["failed"] == 0


@pytest.mark.slow
def test_training_asking_and_the_page_follow_spans(cli, toy, by_colour):
    rows = [("video", "split", "start", "end", "question", "answer")]
    for video in range(12):
        colours = np.random.default_rng(video).permutation(COLOURS).tolist()
        painted(f"videos/{video}.mp4", *colours, each=10)
        split = "train" if video < 9 else "test"
        rows += [
            (video, split, at, at + 1, "What came first?", colour)
            for at, colour in enumerate(colours)
        ]
    helpers.write_csv(Path("videos/open.csv"), rows)
    cli(*EXTRACT)
    run = toy.train("dsr", "runs/dsr", store="features.zarr", epochs=40)
    (scores,) = RunFolder(run).results().splits
    assert scores.metrics["accuracy"] == 1 > scores.controls["swapped_video"]["accuracy"]
    assert sorted(scores.by_video) == ["10", "11", "9"]  # Intervals resample whole videos.
    for at, colour in enumerate(colours):
        span = "--start", f"0:0{at}", "--end", at + 1
        output = cli("ask", "videos/11.mp4", "What came first?", "--run", run, *span).out
        assert output.split()[1] == colour
    assert "Frames of 9 of 9" in cli("report", "--html", "page.html").text


def test_a_swapped_video_is_never_another_span_of_the_same_one():
    clips = [f"{video}#t={at}" for video in "abc" for at in range(ord(video) - 95)]
    assert all(clip[0] != other[0] for clip, other in choose_swapped_clips(clips, ()).items())
    assert sorted(choose_swapped_clips(clips, ())) == clips
