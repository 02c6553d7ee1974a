"""A JSON file gives the same rows whether it is loaded or streamed."""

import json
import tracemalloc

import pytest

from vqa.common.errors import VqaError
from vqa.datasets.files import json_rows
from vqa.datasets.files.reader import read_rows

WHO = '{"video": "a", "question": "Who?"}'
WHY = '{"video": "b", "question": "Why?"}'


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    """A function that reads JSON text as rows, from a file that counts as small or as large."""
    if request.param == "large":
        monkeypatch.setattr(json_rows, "STREAMED_ABOVE_BYTES", 0)

    def read(text):
        path = tmp_path / "questions.json"
        path.write_text(text, encoding="utf-8")
        return list(read_rows(path, [{"question"}, {"video"}]))

    return read


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("text", "places"),
    [
        (f"[{WHO},\n{WHY}]", ["record 1", "record 2"]),
        (f"{WHO}\n\n{WHY}\n", ["line 1", "line 3"]),
        (f'{{"a.1": {WHO}\n, "b.1": {WHY}}}', ["record a.1", "record b.1"]),
        (f'{{"info": {{}}, "data": [{WHO}, {WHY}]}}', ["record 1 of data", "record 2 of data"]),
        (f'{{"x": {{"y": [{WHO}]}}, "z": [{WHY}]}}', ["record 1 of x.y", "record 1 of z"]),
    ],
)
def test_each_layout_gives_its_records_and_their_places(read, byte_order_mark, text, places):
    rows = read(byte_order_mark + text)
    assert [row.cells for row in rows] == [json.loads(WHO), json.loads(WHY)]
    assert [row.where for row in rows] == places


@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_may_be_a_single_record(read, indent):
    (row,) = read(json.dumps(json.loads(WHO), indent=indent))
    assert row.cells == json.loads(WHO)


def test_records_with_the_same_key_are_both_read(read):
    rows = read(f'{{"k": {WHO}, "k": {WHY}}}')
    assert [(row.key, row.text("question")) for row in rows] == [("k", "Who?"), ("k", "Why?")]


@pytest.mark.parametrize("text", [f"[{WHO}, {WHY}", f'{{"a": {WHO}, "b": '])
def test_a_truncated_file_is_refused(read, text):
    with pytest.raises(VqaError, match="not whole, valid JSON"):
        read(text)


def test_a_large_file_is_never_held_in_memory(tmp_path):
    record = {"video": "a", "question": "Why? " * 400}
    path = tmp_path / "train_balanced.txt"
    path.write_text(json.dumps({f"a-{number}": record for number in range(3000)}))
    assert path.stat().st_size > json_rows.STREAMED_ABOVE_BYTES
    tracemalloc.start()
    try:
        row_count = sum(1 for _ in read_rows(path, [{"question"}, {"video"}]))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert row_count == 3000
    assert peak_bytes < path.stat().st_size / 4


def test_half_of_an_emoji_becomes_a_question_mark(read):
    (row,) = read(r'[{"video": "a", "question": "Cut \ud83d and whole \ud83d\ude00"}]')
    assert row.text("question") == "Cut ? and whole \U0001f600"
