"""Answers, formats and languages as people's sheets have them."""

import csv
import datetime
import json
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import vqa
from tests import helpers
from tests.helpers import predictions, write_json, write_sheet
from vqa.datasets.layouts import recognise
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.task import answer_losses

pytestmark = pytest.mark.usefixtures("no_java")


def records(path):
    """Return the records of the first data set in a file."""
    return [record for _, record in recognise(Path(path))[0].read()]


def write_workbook(path, **sheets):
    """Write a workbook with a sheet for each keyword, whose value is the sheet's rows."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,video,question,answer,answer2\n1,a,On?,sofa,couch\n2,b,Has?,cup,"),
        ("t.csv", "id,video,question,Answer 1,Answer 2\n1,a,On?,sofa,couch\n2,b,Has?,cup,"),
        ("t.csv", """id,video,question,answers\n1,a,On?,"['sofa', 'couch']"\n2,b,Has?,['cup']"""),
        (
            "t.jsonl",
            '{"id": 1, "video": "a", "question": "On?", "answer": ["sofa", "couch"]}\n'
            '{"id": 2, "video": "b", "question": "Has?", "answer": ["cup"]}',
        ),
    ],
)
def test_any_listed_answer_counts(cli, name, text):
    predictions_file = write_json(Path("p.json"), {"1": "Couch", "2": "book"})
    result = cli("score", predictions_file, "--references", write_sheet(name, text), "--json")
    assert json.loads(result.out)["metrics"] == {"accuracy": 0.5}


def test_options_are_never_taken_for_right_answers():
    header = "video,question,answer1,answer2,answer3,answer"
    sheet = write_sheet("t.csv", f"{header}\na,Which?,x,y,z,y\nb,Which?,x,y,y,x")
    assert [(record.choice, record.other_answers) for record in records(sheet)] == [
        (1, ()),
        (0, ()),
    ]
    row = {"video": "a", "question": "Which?", "answers": ["cat", "dog"], "answer": 0}
    (record,) = records(write_json(Path("t.json"), [row]))
    assert (record.options, record.choice) == (("cat", "dog"), 0)


@pytest.mark.parametrize("match", ["exact", "relaxed"])
@pytest.mark.parametrize(
    ("references", "predicted"),
    [
        ("answer\n1,a,How many?,2\n2,a,How many?,3", "2.0\n2,3.0"),
        ("options,answer\n1,a,How many?,two|five|one,one\n2,a,Who?,he|she,she", "2\n2,1"),
    ],
)
def test_numbers_in_a_sheet_of_predictions_score_as_in_json(cli, match, references, predicted):
    write_sheet("test.csv", f"id,video,question,{references}")
    write_sheet("p.csv", f"id,prediction\n1,{predicted}")
    result = cli("score", "p.csv", "--references", "test.csv", "--match", match, "--json")
    assert json.loads(result.out)["metrics"] == {"accuracy": 1}


def test_no_part_of_a_workbook_is_lost():
    header = ("video", "start", "end", "question", "answer")
    rows = [header, ("a", 1, 2, "Who?", "he"), (None, None, None, "What?", "cup")]
    book = openpyxl.load_workbook(write_workbook("t.xlsx", all=rows))
    for letter in "ABC":
        book["all"].merge_cells(f"{letter}2:{letter}3")
    book.save("t.xlsx")
    assert [record.clip for record in records("t.xlsx")] == ["a#t=1,2"] * 2
    with pytest.raises(vqa.VqaError, match="C2 is a formula"):
        records(write_workbook("t.xlsx", all=[header, ("a", 1, "=B2+5", "Who?", "he")]))
    with pytest.raises(vqa.VqaError, match="sheet test, has no header"):
        records(write_workbook("t.xlsx", train=rows[:2], test=[("film", *header[1:]), rows[1]]))


def test_milliseconds_and_offsets_are_not_misread():
    def span(names, times):
        (record,) = records(
            write_sheet("t.csv", f"video;question;answer;{names}\na;Who?;he;{times}")
        )
        return record.start, record.end

    assert span("start_ms;end_ms", "1500;0:01:15.500") == (1.5, 75.5)
    assert span("onset;offset", "1;2") == (1, 2) and span("offset;duration", "30;5") == (None, None)
    with pytest.raises(vqa.VqaError, match="could be thousands"):
        span("start_ms;end_ms", "12,500;20,000")


def test_splits_within_a_json_file_are_kept():
    rows = [{"video": "a", "question": "Who?", "answer": "he"}]
    path = write_json(Path("t.json"), {"train_data": rows, "test": {"data": rows}})
    assert [split for split, _ in recognise(path)[0].read()] == ["train", "test"]


def test_training_adds_up_the_chances_of_all_right_answers():
    logits = torch.tensor([[0.2, 0.3, 0.5]] * 2).log()
    losses = answer_losses(logits, torch.tensor([[0, 2], [1, -1]]))
    torch.testing.assert_close(losses.neg().exp(), torch.tensor([0.7, 0.3]))


def test_a_placeholder_is_noted_and_a_flag_leaves_it_unscored(cli):
    write_sheet("test.csv", "id,video,question,answer\n1,a,Colour?,red\n2,a,What?,NA")
    command = (
        "score",
        write_json(Path("p.json"), {"1": "red", "2": "ball"}),
        "--references",
        "test.csv",
        "--json",
    )
    assert "1 answer is NA" in cli(*command).err
    result = json.loads(cli(*command, "--unlabelled", "na").out)
    assert (result["examples"], result["metrics"]) == (1, {"accuracy": 1})


def test_columns_that_were_not_used_are_named(capsys):
    records(write_sheet("t.csv", "video,question,answer,Rater,empty\na,Who?,he,x,"))
    assert "columns not used: rater." in capsys.readouterr().err


def test_ones_own_json_keyed_by_id_is_not_agqa():
    keyed_by_id = {"q1": {"video_id": "a", "question": "Who?", "answer": "man", "type": "person"}}
    (record,) = records(write_json(Path("train.json"), keyed_by_id))
    assert (record.id, record.tags) == ("q1", {"type": ["person"]})
    assert recognise(Path("train.json"))[0].benchmark is None


def test_an_unlabelled_sheet_without_a_split_is_not_taken_for_training_data(cli):
    output = cli(
        "extract", "--annotations", write_sheet("new.csv", "video,question\na,Who?"), code=1
    ).text
    assert "test=new.csv" in output and "vqa predict" in output


@pytest.mark.slow
def test_rows_with_different_numbers_of_options_batch_and_train(cli, toy):
    helpers.write_toy_features(Path("features.zarr"), toy.videos)
    rows = [
        (v, "What?", "|".join([*c, "grey"][: 2 + int(v) % 2]), c[0])
        for v, (_, c) in toy.videos.items()
    ]
    helpers.write_csv(Path("q.csv"), [("video", "question", "options", "answer"), *rows])
    cli("extract", "--annotations", "q.csv", "--parser", "none")
    batch = next(iter(torch.utils.data.DataLoader(vqa.QuestionDataset(), 30)))
    assert len(batch["options"]) == 3 and set(batch["options"][2]) == {"", "grey"}
    chosen = predictions(toy.train("dsr", "run", store="features.zarr", dataset="q"))
    assert all(option < 2 + int(name[:3]) % 2 for name, option in chosen.items())


def test_a_workbook_reads_as_it_shows():
    header = ["Video", "Question", "Answer", "Start", "End"]
    train = [["My questions"], [], header, ["00607", "How many?", 2, datetime.time(0, 1, 15), 80.5]]
    write_workbook("q.xlsx", Train=train, notes=[["none"]], Test=[header, [7, "Is it?", True]])
    (source,) = recognise(Path("q.xlsx"))
    assert [(split, record.clip, record.answer) for split, record in source.read()] == [
        ("train", "00607#t=75,80.5", "2"),
        ("test", "7", "true"),
    ]
    with pytest.raises(vqa.VqaError, match="several sheets: one, two"):
        records(write_workbook("q.xlsx", one=train, two=train))


def test_a_hub_data_sets_parquet_shards_are_one_split():
    labels = {
        "huggingface": json.dumps({"info": {"features": {"label": {"names": ["no", "yes"]}}}})
    }
    for shard, video in enumerate(["00607", "50E06"]):
        row = {
            "video": {"path": f"{video}.mp4", "bytes": b"\xff"},
            "question": "Is it?",
            "label": shard,
        }
        table = pyarrow.Table.from_pylist([row]).replace_schema_metadata(labels)
        parquet.write_table(table, last := Path(f"train-0000{shard}-of-00002.parquet"))
    assert [(record.video, record.answer) for record in records(last)] == [
        ("00607", "no"),
        ("50E06", "yes"),
    ]
    last.unlink()
    with pytest.raises(vqa.VqaError, match="one of 2 shards"):
        records("train-00000-of-00002.parquet")


def test_limits_apply_to_what_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr("vqa.datasets.files.rows.MAX_UNPACKED_BYTES", 100_000)
    row = {"video": "a", "question": "Why? " * 1000, "answer": "so"}
    parquet.write_table(pyarrow.Table.from_pylist([row] * 50), "q.parquet")
    with zipfile.ZipFile(
        write_workbook("q.xlsx", a=[list(row), list(row.values())]), "a", zipfile.ZIP_DEFLATED
    ) as book:
        book.writestr("xl/more.xml", " " * 200_000)
    for name in ("q.parquet", "q.xlsx"):
        assert Path(name).stat().st_size < 50_000
        with pytest.raises(vqa.VqaError, match="unpacks to more than"):
            records(name)
        Path(name).write_bytes(Path(name).read_bytes()[:300])
        with pytest.raises(vqa.VqaError, match="not a whole"):
            records(name)


def test_a_huge_cell_is_not_blamed_on_a_quote():
    with pytest.raises(vqa.VqaError, match="row 3: `question` is past the limit"):
        records(write_sheet("t.csv", f"video,question,answer\na,Who?,he\na,{'x' * 200_000},he"))


@pytest.mark.parametrize("extra_fields", [{}, {"remarks": "checked"}])
def test_activitynet_joins_its_two_files_by_id(cli, extra_fields):
    Path("qa").mkdir()
    write_json(
        Path("qa/val_q.json"),
        [
            {"video_name": "abc", "question": "is it", "question_id": f"v_abc_{n}"} | extra_fields
            for n in (1, 2)
        ],
    )
    write_json(
        Path("qa/val_a.json"),
        [
            {"answer": a, "type": t, "question_id": f"v_abc_{n}"}
            for n, a, t in ((2, "2", 7), (1, "yes", 3))
        ],
    )
    cli("extract", "--annotations", "qa", "--parser", "none")
    assert [
        (record.video, record.answer, record.tags["type"])
        for record in vqa.open_store().records("activitynet-qa", "val")
    ] == [
        ("v_abc", "yes", ["yes/no"]),
        ("v_abc", "2", ["number"]),
    ]


WORDS = st.text(
    st.characters(categories=["L", "N"]) | st.sampled_from(",;|\"'="), min_size=1, max_size=8
)


@pytest.mark.slow
@given(st.lists(st.tuples(WORDS, WORDS, st.integers(0, 5000)), min_size=1, max_size=4))
def test_every_format_gives_the_same_records(tmp_path_factory, examples):
    folder = tmp_path_factory.mktemp("formats")
    rows = [
        {
            "video": f"{number:05}",
            "question": f"q{q}",
            "answer": f"a{a}",
            "start": number / 4,
            "end": number + 1,
        }
        for q, a, number in examples
    ]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "q.parquet")
    write_workbook(folder / "q.xlsx", sheet=lines)
    write_json(folder / "q.json", rows)
    with (folder / "q.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(lines)
    for path in folder.iterdir():
        assert [{key: getattr(record, key) for key in rows[0]} for record in records(path)] == rows


def test_text_that_the_tools_do_not_fit_is_warned_of_and_answers_keep_their_spelling(
    cli, toy, in_process
):
    rows = [(f"v{n}", "Welche Farbe hat der Ball?", "Weiß") for n in range(10)]
    cli(
        "extract",
        "--annotations",
        helpers.write_csv(Path("open.csv"), [("video", "question", "answer"), *rows]),
    )
    run = toy.train("dsr", "run", store="features.zarr", blind=True)
    notes = " ".join(RunFolder(run).manifest().notes)
    assert "does not look English" in notes
    assert set(predictions(run).values()) == {"Weiß"}


@pytest.mark.slow
def test_words_with_combining_marks_stay_whole(cli, toy):
    turn = {"question": "गेंद किस रंग की है ?", "answer": "गेंद लाल है"}
    dialogs = [{"image_id": f"v{n}", "dialog": [turn]} for n in range(20)]
    cli("extract", "--annotations", write_json(Path("train.json"), {"dialogs": dialogs}))
    run = toy.train("scga", "run", store="features.zarr", blind=True, epochs=25)
    assert {entry["dialog"][0]["answer"] for entry in predictions(run)["dialogs"]} == {"गेंद लाल है"}


def test_parser_none_is_remembered_and_parses_can_be_added_later(cli, toy, in_process):
    cli("extract", "--annotations", toy.folder / "files/open.csv", "--parser", "none")
    assert "Parsed" not in cli("extract", "--annotations", toy.folder / "files/open.csv").text
    assert "Parsed 2 " in cli("extract", "--parser", "en_core_web_sm").text
    assert (
        "parses"
        in RunFolder(toy.train("dsr", "run", store="features.zarr", blind=True)).manifest().recipes
    )


def test_an_infinite_time_is_refused():
    row = {"video": "a", "question": "Who?", "answer": "he", "start": 1, "end": float("inf")}
    with pytest.raises(vqa.VqaError, match="`end` is inf, which is no time"):
        records(write_sheet("t.json", json.dumps([row])))
