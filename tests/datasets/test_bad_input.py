"""Bad rows are all named, limits are checked cheaply, and no cell is silently misread."""

import json

import pytest

from tests.datasets.reading import printed_flags, read, refusal, write
from vqa import VqaError, open_store
from vqa.common.files import json_digest
from vqa.datasets.benchmarks import avsd
from vqa.datasets.files import json_limits, json_rows

EXTRACT = ("extract", "--parser", "none", "--annotations")


def span(names, cells):
    (record,) = read(write("q.csv", f"video,question,answer,{names}\na,Who?,he,{cells}"))
    return record.start, record.end


def test_durations_frames_and_exponents_are_read():
    assert span("start,duration", "2,3") == (2, 5)
    assert span("start,end,duration", "2,3,20") == (2, 3)
    assert span("start,video_duration", "2,20") == (2, None)
    assert span("start_frame,end_frame,fps", "8,20,4") == (2, 5)
    assert span("start,end", "1.5E+00,2e1") == (1.5, 20)
    with pytest.raises(VqaError, match=r"frame numbers .* named fps"):
        span("start_frame,end_frame", "8,20")


def test_placeholders_are_refused_with_flags_that_leave_them_unlabelled(cli):
    rows = "a,train,Who?,#N/A\nb,train,Who?,he\nc,test,Who?,hidden\n"
    path = write("q.csv", f"video,split,question,answer\n{rows}")
    (flags,) = printed_flags(cli(*EXTRACT, path, code=1).err)
    cli(*EXTRACT, path, *flags)
    answers = [r.answer for split in ("train", "test") for r in open_store().records("q", split)]
    assert answers == [None, "he", None]


def test_a_repeated_id_changes_no_other_id(capsys):
    rows = ["q1,a,train", "q1,b,train", "q2,c,train", "q3,d,train", "q4,e,train", "q1,f,test"]
    text = "id,video,split,question,answer\n" + "".join(f"{row},Who?,he\n" for row in rows)
    ids = [record.id for record in read(write("q.csv", text))]
    assert ids == ["q1", "q1#2", "q2", "q3", "q4", "q1"]
    assert "the id q1" in capsys.readouterr().err


def test_all_bad_rows_are_named_at_once_and_can_be_left_out(cli):
    good = {"video": "a", "question": "Who?", "options": ["he", "she"], "answer": "he"}
    bad = [{"video": "a"}, good | {"answer": "it"}, good | {"video": "v" * 241}]
    lines = [*map(json.dumps, [*bad, good, good, good]), '{"video": "a", "quest']
    path = write("test.jsonl", "\n".join(lines))
    message = cli(*EXTRACT, path, code=1).text
    for part in ("4 rows", "line 1", "line 2", "240 bytes", "line 7", "--skip-bad-rows"):
        assert part in message
    cli(*EXTRACT, path, "--skip-bad-rows")
    table = open_store().records("questions", "test")
    assert [record.id for record in table] == ["a-2", "a-3", "a-4"]
    assert table.attributes["skipped_rows"] == 4


def test_a_benchmarks_bad_rows_can_be_left_out_too():
    rows = [{"id": n, "video_id": n, "question": text} for n, text in enumerate(["who", "", ""])]
    path = write("test_qa.json", rows)
    assert "2 rows" in refusal(path)
    assert [record.video for record in read(path, skip_bad_rows=True)] == ["vid0"]


@pytest.mark.parametrize("streamed_above", [0, 10**7])
@pytest.mark.parametrize("template", ["[%s]", "%s\n%s", '{"k": %s}'])
@pytest.mark.parametrize(
    ("value", "limit"),
    [("[" * 100_000 + "]" * 100_000, "100 levels"), ("7" * 5000, "100 digits")],
    ids=["deep", "long"],
)
def test_deep_nesting_and_long_numbers_in_json(template, value, limit, streamed_above, monkeypatch):
    monkeypatch.setattr(json_rows, "STREAMED_ABOVE_BYTES", streamed_above)
    record = f'{{"video": "a", "question": "Who?", "answer": {value}}}'
    assert limit in refusal(write("q.json", template.replace("%s", record)))


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1000])
def test_brackets_and_digits_inside_text_are_past_no_limit(chunk_bytes, monkeypatch):
    monkeypatch.setattr(json_limits, "_CHUNK_BYTES", chunk_bytes)
    texts = ["\\", '"' + "[" * 200, "7" * 200, "]" * 200]
    json_limits.check_json_limits(json.dumps(texts))
    with pytest.raises(json_limits.JsonLimitError):
        json_limits.check_json_limits(json.dumps([*texts, 10**100]))


@pytest.mark.parametrize("cells", ["x|y,%s,", "x|y,x,%s", '"[0x%s, 1]",A,', '"[%s, 1]",A,'])
def test_long_numbers_in_a_sheet_are_bad_rows(cells):
    text = "video,question,options,answer,start\na,Who?," + cells % ("7" * 5000)
    assert "row 2" in refusal(write("q.csv", text))


def test_options_are_limited_in_number_and_length():
    for options, limit in (([*map(str, range(129))], "128"), (["x" * 400] * 26, "10,000")):
        row = {"video": "a", "question": "Who?", "options": options}
        assert f"limit of {limit}" in refusal(write("q.json", [row]))


def test_a_huge_cell_in_an_unused_column_is_ignored():
    assert span("notes", "x" * 500_000) == (None, None)


def test_avsds_edition_is_known_by_content_or_asked_for(monkeypatch):
    references = {
        "images": [{"id": n, "name": f"V{n}_0"} for n in range(1710)],
        "annotations": [{"image_id": n, "caption": "a man"} for n in range(1710)],
    }
    path = write("test_multiref.json", references)
    with pytest.raises(VqaError, match="--edition"):
        avsd.stop_words(path)
    result = {"source": {"edition": None}, "examples": 1710}
    assert avsd.BENCHMARKS["avsd"].figures(result) == {}

    digest = json_digest(sorted(avsd.read_multiref(path).items()))
    monkeypatch.setattr(avsd, "_DSTC7_REFERENCES_DIGEST", digest)
    assert (avsd.edition_of(path), avsd.stop_words(path)) == ("dstc7", [",", "."])
