"""Other people's files are flattened and mapped, or refused with flags that work."""

from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from tests.datasets.reading import read, read_as_advised, refusal, right_option, write
from vqa import open_store
from vqa.datasets.files import json_rows
from vqa.datasets.layouts import find_sources, recognise, with_spans_in_ids
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.records import Dialogue

WHO = {"question": "Who?", "answer": "he"}
WHY = {"question": "Why?", "answer": "so"}
HEADER = ["video", "question", "answer"]
ROWS = [["v1", "Who?", "he"], ["v1", "Why?", "so"], ["v2", "Who?", "he"]]
NESTED = [{"video": "v1", "qa": [WHO, WHY]}, {"video": "v2", "qa": [WHO]}, {"video": "x", "qa": []}]
COLUMNS = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))


def contents(records):
    return [[record.video, record.question, record.answer] for record in records]


@pytest.mark.parametrize("streamed_above", [0, 10**6])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.json", NESTED),
        ("q.jsonl", NESTED),
        ("q.json", {"version": 1, "videos": NESTED}),
        ("q.json", {"v1": [WHO, WHY], "v2": [WHO]}),
        ("q.json", {"data": {"v1": {"a": WHO, "b": WHY}, "v2": {"a": WHO}}}),
        ("q.json", {"v1": {"people": [WHO], "causes": [WHY]}, "v2": {"people": [WHO]}}),
        ("q.jsonl", [HEADER, *ROWS]),
        ("q.json", [HEADER, *ROWS]),
        ("q.json", {"columns": HEADER, "index": [0, 1, 2], "data": ROWS}),
        ("q.json", COLUMNS),
        ("q.json", {name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
        ("q.jsonl", [{"n": 1, "doc": dict(zip(HEADER, row, strict=True))} for row in ROWS]),
    ],
)
def test_common_shapes_need_no_flags(name, content, streamed_above, monkeypatch):
    monkeypatch.setattr(json_rows, "STREAMED_ABOVE_BYTES", streamed_above)
    assert contents(read(write(name, content))) == ROWS


def test_parquet_is_flattened_too():
    parquet.write_table(pyarrow.Table.from_pylist(NESTED), "q.parquet")
    assert contents(read(Path("q.parquet"))) == ROWS


def test_paths_reach_keys_parents_and_inner_fields():
    group = {"id": "v1", "qa": [{"text": {"en": "Who?"}, "answer": "he"}]}
    path = write("q.json", {"people": [group]})
    (record,) = read(path, "type=@1", "video=parent.id", "question=text.en")
    assert (record.video, record.question, record.tags) == ("v1", "Who?", {"type": ["people"]})


def test_the_fields_of_a_whole_file_do_not_change_its_complete_records():
    document = {"type": "release", "split": "v2", "data": [{"video": "v1", **WHO}]}
    assert read(write("q.json", document))[0].tags == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "Film;Frage;Antwort\n" + "".join(";".join(row) + "\n" for row in ROWS)),
        ("q.csv", "".join(",".join(row) + "\n" for row in ROWS)),
        ("q.jsonl", ROWS),
        ("q.json", [{"movie": v, "asks": [{"text": q, "reply": a}]} for v, q, a in ROWS]),
        ("q.json", {"set1": [{"film": v, "question": q, "answer": a} for v, q, a in ROWS]}),
        ("q.json", [{"video": v, "question": q, "anser": a} for v, q, a in ROWS]),
    ],
)
def test_the_flags_that_a_refusal_prints_read_the_file(name, content):
    assert contents(read_as_advised(write(name, content))) == ROWS


def test_a_table_without_a_header_mixes_the_right_answer_among_the_wrong():
    lines = [f"v{n},[3.5:9.0],rye,oats,rice,Which in {n}?,corn\n" for n in range(8)]
    records = read_as_advised(write("val.csv", "".join(lines)))
    assert [record.clip for record in records] == [f"v{n}#t=3.5,9" for n in range(8)]
    assert {(right_option(record), len(record.options)) for record in records} == {("corn", 4)}
    assert len({record.choice for record in records}) > 1


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ({"options": ["A. Red.", "B. Blue."], "answer": "B"}, ("Red.", "Blue.")),
        ({"options": ["(A) red", "(B) blue"], "answer": "(B) blue"}, ("red", "blue")),
        ({"question": "Who?\nA. he\nB. she", "answer": "B. she"}, ("he", "she")),
        ({"choices": [{"id": 2, "text": "y"}, {"id": 1, "text": "x"}], "answer": 2}, ("x", "y")),
        ({"choices": [{"choice_id": n, "choice": "xy"[n]} for n in (0, 1)], "answer": "y"}, "xy"),
        ({"candidates": ["", "open", "shut", ""], "answer": "open"}, ("", "open", "shut")),
        ({**dict(zip("ABCDEFGHIJ", "qrstuvwxyz", strict=True)), "answer": "B"}, "qrstuvwxyz"),
    ],
)
def test_options_in_every_form(cells, options):
    (record,) = read(write("q.json", [{"video": "a", "question": "Who?", **cells}]))
    assert (record.question, record.options, record.choice) == ("Who?", tuple(options), 1)


def test_an_empty_option_is_never_the_answer():
    row = {"video": "a", "question": "Who?", "options": ["", "he", "she"], "answer": "A"}
    assert "names none of its options" in refusal(write("q.json", [row]))


def test_each_of_two_readings_has_its_flag():
    path = write("q.json", [{"video": "a", "question": "?", "picks": ["x", "y"], "answer": 0}])
    assert right_option(read_as_advised(path, 0)[0]) == "x"
    assert read_as_advised(path, 1)[0].answer == "0"
    path = write("q.csv", "video,question,options,answer\na,Who?,x|y|z,1")
    assert [right_option(read_as_advised(path, n)[0]) for n in (0, 1)] == ["y", "x"]


def test_the_slots_of_a_template_are_filled():
    row = {"video": "a", "question": "Is <Object> near <Object>?", "words": '["oboe", "harp"]'}
    assert read(write("test.json", [row]))[0].question == "Is oboe near harp?"


def test_every_vote_is_kept():
    votes = ["cap", "cap", "hat", "cap"]
    row = {"video": "a", "question": "What?", "answers": [{"answer": vote} for vote in votes]}
    for cells in (row, {"answer": "cap", **row}):
        assert read(write("q.json", [cells]))[0].right_answers == tuple(votes)


@pytest.mark.parametrize(
    "cells",
    [
        {
            "video": "a.mp4",
            "conversations": [
                {"from": "human", "value": "<video>\nWho?"},
                {"from": "gpt", "value": "He."},
            ],
        },
        {
            "videos": ["a.mp4"],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": "Who?"}]},
                {"role": "assistant", "content": "He."},
            ],
        },
    ],
)
def test_chat_turns_are_dialogues(cells):
    assert read(write("train.json", [{"id": "k", **cells}])) == [
        Dialogue("k", "a", None, (("Who?", "He."),), ("He.",))
    ]


@pytest.mark.parametrize("names", [["tasks"], ["tasks/causes.json", "tasks/people.json"]])
def test_several_files_make_one_split(cli, names):
    write("tasks/people.json", [{"video": "a", **WHO}])
    write("tasks/causes.json", [{"video": "a", **WHY}])
    flags = [f"--annotations=test={name}" for name in names]
    cli("extract", "--parser", "none", "--dataset", "suite", *flags)
    stored = open_store().records("suite", "test")
    assert [(record.id, record.tags["type"]) for record in stored] == [
        ("a-0", ["causes"]),
        ("a-1", ["people"]),
    ]


def test_answers_in_a_file_beside_the_questions():
    options = {"question": "What?", "option 0": "x", "option 1": "y"}
    questions = write("questions.json", [{"q_uid": name, **options} for name in ("u1", "u2")])
    write("llava_answers.json", {"u1": 0, "u2": 0})
    assert "no video column" in refusal(questions)
    for path in (write("subset_answers.json", {"u1": 1}), questions):
        assert [(record.id, record.video, record.choice) for record in read(path)] == [
            ("u1", "u1", 1),
            ("u2", "u2", None),
        ]
    (source,) = find_sources(["."], [], ReadOptions())
    assert source.path.name == "subset_answers.json"


@pytest.mark.parametrize(
    ("videos", "clip"), [({"cat"}, "cat#t=1.5,4"), ({"cat", "cat_1.5_4"}, "cat_1.5_4")]
)
def test_an_id_that_ends_in_a_span_is_one_unless_a_video_has_that_id(videos, clip):
    (source,) = recognise(write("q.csv", "video,question,answer\ncat_1.5_4,Who?,he"))
    assert [record.clip for _, record in with_spans_in_ids(source, lambda: videos).read()] == [clip]


def test_a_column_of_folders_tells_namesakes_apart():
    path = write("q.csv", "prefix,video,question,answer\nhome/,7,Who?,he\ntoys/,7,Who?,she")
    assert [record.video for record in read(path)] == ["home/7", "toys/7"]
