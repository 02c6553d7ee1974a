"""Workbooks and Parquet files, whose cells have types and formats."""

import datetime
import json
import tracemalloc
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from vqa.common.errors import VqaError
from vqa.datasets.files.parquet_rows import parquet_rows
from vqa.datasets.files.rows import NotAnnotationsError
from vqa.datasets.files.workbook_rows import workbook_rows

HEADER = ["video", "question", "answer"]
ROW = ["a", "What?", "cup"]


def new_workbook(**rows_by_title):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def read_workbook(workbook):
    workbook.save("q.xlsx")
    return list(workbook_rows(Path("q.xlsx"), [["question"], ["video"]]))


def read_parquet(features=None, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    parquet.write_table(pyarrow.table(columns, metadata=metadata), "q.parquet")
    return list(parquet_rows(Path("q.parquet")))


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (datetime.time(0, 5), "h:mm;@", "0:05"),
        (datetime.time(0, 5), "[$-409]HH:MM", "0:05"),
        (datetime.time(1, 5), "h:mm AM/PM", "1:05"),
        (datetime.timedelta(minutes=5), "[h]:mm;@", "0:05"),
        (datetime.time(0, 5), "h:mm:ss;@", "0:05:00"),
        (datetime.time(0, 5), "mm:ss", "0:05:00"),
        (datetime.time(0, 5, 30), "h:mm", "0:05:30"),
        (607, "00000;@", "00607"),
        (0.5, "0%_);[Red](0%)", "50%"),
        (1234567890123456, "General", "1234567890123456"),
    ],
)
def test_a_cell_is_read_as_it_was_typed(value, number_format, text):
    workbook = new_workbook(all=[HEADER, ["a", "When?", value]])
    workbook["all"]["C2"].number_format = number_format
    assert read_workbook(workbook)[0].text("answer") == text


@pytest.mark.parametrize(
    "rows",
    [
        [["Video", "Frage", "Antwort"], ["z", "Was?", "Tasse"]],
        [["z", "Name the object", "cup"]],
        [*[["a note"]] * 40, HEADER, ROW],
    ],
)
def test_a_sheet_of_questions_without_a_header_is_refused_unless_hidden(rows):
    workbook = new_workbook(first=[HEADER, ROW], second=rows)
    with pytest.raises(VqaError, match="sheet second, has no header") as refusal:
        read_workbook(workbook)
    assert not isinstance(refusal.value, NotAnnotationsError)  # A folder's search would skip that.
    workbook["second"].sheet_state = "hidden"
    assert len(read_workbook(workbook)) == 1


def test_sheets_of_notes_and_counts_are_skipped():
    notes = [["Written in the spring"], ["Source", "our own videos"]]
    counts = [["video", "seconds", "fps"], ["a", 12, 30]]
    assert len(read_workbook(new_workbook(notes=notes, all=[HEADER, ROW], counts=counts))) == 1


def test_an_error_cell_is_refused_by_its_row_if_its_column_is_used():
    rows = [[*HEADER, "ratio"], [*ROW, "#DIV/0!"], ["#NAME?", "What?", "#REF!"]]
    sound, broken = read_workbook(new_workbook(all=rows))
    assert sound.text("answer") == "cup"
    with pytest.raises(VqaError, match="row 3: `answer` is the error #REF!"):
        broken.optional_text("answer")
    with pytest.raises(VqaError, match="row 3: `video` is the error #NAME"):
        broken.name("video")


def test_a_stray_formatted_cell_takes_no_memory():
    workbook = new_workbook(all=[HEADER, ROW])
    workbook["all"]["H100000"].number_format = "0.00"
    tracemalloc.start()
    try:
        assert len(read_workbook(workbook)) == 1
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6


def test_parquet_bytes_are_read_as_text_and_media_are_left_out():
    (row,) = read_parquet(split=[b"test"], digest=[b"\xff"], clip=[bytes(100_000)])
    assert row.text("split") == "test"
    assert "clip" not in row.cells
    with pytest.raises(VqaError, match="row 1: `digest` holds bytes that are not UTF-8"):
        row.text("digest")


def test_parquet_class_numbers_are_named_at_any_depth():
    label = {"names": ["cup", "ball"], "_type": "ClassLabel"}
    features = {"a": {"feature": label}, "b": [label], "c": {"feature": {"text": label}}}
    (row,) = read_parquet(features, a=[[1, 0]], b=[[0]], c=[{"text": [1]}], d=[[1]])
    assert row.cells == {"a": ["ball", "cup"], "b": ["cup"], "c": {"text": ["ball"]}, "d": [1]}


def test_parquet_float32_keeps_the_digits_that_were_written():
    start = pyarrow.array([0.1], pyarrow.float32())
    span = pyarrow.array([[0.1, 2.3]], pyarrow.list_(pyarrow.float32()))
    (row,) = read_parquet(start=start, span=span, exact=[0.1 + 0.2])
    assert row.cells == {"start": 0.1, "span": [0.1, 2.3], "exact": 0.1 + 0.2}
