"""The readers of benchmarks and of users' sheets, on small files that the tests write."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SMALL_GRIDS, clock_video, write_csv, write_json
from vqa import VqaError, open_store
from vqa.datasets.layouts import find_sources, recognise
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.records import Dialogue, Question
from vqa.evaluate import outside

CLEAN = """video,question,answer,split
00607,"Who, then?",man,train
50E06.mp4,Who\u2019s there?,café,test
"""


def read(path, index=0, **columns):
    """Return the name and the records of one of the data sets in a file."""
    source = recognise(path, ReadOptions(columns))[index]
    return source.dataset, [record for _, record in source.read()]


def score(predictions, references):
    return outside.score(outside.ScoringRequest(predictions=predictions, references=references))


def write_exactly(path, text):
    """Write text to a file without translating its line endings, and return the path."""
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("Who;", "Who,"),
        CLEAN.replace(",", "\t").replace("Who\t", "Who,"),
        "".join(f"{n or ''},{line},,\n" for n, line in enumerate(CLEAN.splitlines())),
        json.dumps(
            {
                "train": [{"video": "00607", "question": "Who, then?", "answer": "man"}],
                "test": [{"video": "50E06", "question": "Who\u2019s there?", "answer": "café"}],
            }
        ),
        "My questions,,,\n\n" + CLEAN.replace("\n50", "\n,,,\n\n50") + ",,,\n",
        CLEAN.replace("video,question,answer,split", "Video ID, QUESTION ,Answer,Split").replace(
            "train", "Training"
        ),
        "".join(
            json.dumps(dict(zip(("vid_name", "question", "answer", "split"), row, strict=True)))
            + "\n"
            for row in [
                ("00607", "Who, then?", "man", "train"),
                ("clips/50E06.MP4", "Who\u2019s there?", "café", "test"),
            ]
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert list(recognise(write_exactly(tmp_path / "q.csv", content))[0].read()) == [
        ("train", Question("00607-0", "00607", "Who, then?", "man")),
        ("test", Question("50E06-0", "50E06", "Who\u2019s there?", "café")),
    ]


@given(st.text("ab,;\t\"'| é=", min_size=1).filter(str.strip))
def test_any_quoted_text_survives(tmp_path_factory, question):
    path = write_csv(
        tmp_path_factory.mktemp("q") / "q.csv",
        [("video", "question", "answer"), ("v", question, "x")],
    )
    assert read(path)[1][0].question == " ".join(question.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "v,,x,train\n", "q.csv, row 4: `question` is empty"),
        (CLEAN + "v,Who, then?,x,train\n", "row 4: it has more cells"),
        (CLEAN + "v,Who?,x,later\n", "row 4: the split is later"),
        (CLEAN + 'v,"Who?,x,train\n', "row 4: a quote is not closed"),
        (CLEAN + "v,Who?,,train\n", "row 4: the answer is empty"),
        ("film,Frage\nv,Wer?\n", "--column question=NAME"),
        ("video,question,options,answer\nv,Who?,a|b|c,1\n", "from 0 or from 1"),
        ("video,question,options,answer\nv,How many?,3|2|1|0,0\n", "as text or from 0"),
        ('{"video": "v", "question": "a", "choices": 4}\n', "line 1: write the options"),
        ("video,question,options,answer\nv,Who?,x|y,z\n", "names none of its options"),
        ('{"video": "v", "question": "a"}\n{"video"\n', "line 2: not valid JSON"),
    ],
)
def test_an_error_names_the_row_and_cause(tmp_path, text, message):
    with pytest.raises(VqaError, match=message):
        read(write_exactly(tmp_path / "q.csv", text))


def test_other_columns_can_be_mapped(tmp_path):
    path = write_exactly(tmp_path / "q.csv", "Film;Frage;Antwort\nv;Wer?;Mann\n")
    assert read(path, video="film", question="frage", answer="antwort")[1] == [
        Question("v-0", "v", "Wer?", "Mann")
    ]


@pytest.mark.parametrize("answers", [("dog", "Cat"), ("B", "a"), ("1", "0"), ("2", "1")])
def test_the_right_option_by_text_letter_or_number(tmp_path, answers):
    rows = [
        ("video", "question", "option 1", "option 2", "answer"),
        *(("v", "Who?", "cat", "dog", a) for a in answers),
    ]
    assert [record.choice for record in read(write_csv(tmp_path / "q.csv", rows))[1]] == [1, 0]


@pytest.mark.parametrize(
    "cells",
    [
        {"options": ["1", "0"], "answer_idx": 0},
        {"options": {"B": "0", "A": "1"}, "answer": "A"},
        {"Answer A": "1", "Answer B": "0", "Correct answer": "a"},
    ],
)
def test_other_ways_to_write_options(tmp_path, cells):
    record = {"video_id": "v", "question": "How many?", "split": "test", **cells}
    assert read(write_json(tmp_path / "q.json", {"k1": record})) == (
        "q",
        [Question("k1", "v", "How many?", options=("1", "0"), choice=0)],
    )


@pytest.mark.slow
def test_files_for_different_splits_are_one_data_set_and_stay_so(cli, tmp_path):
    clock_video(tmp_path / "clips/a.mp4")
    for name, video in (("lab", "a"), ("clips/held", "b"), ("clips/.old/lab", "c")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_csv(tmp_path / f"{name}.csv", [("video", "question", "answer"), (video, "Who?", "x")])
    assert len(find_sources(["clips"], [], ReadOptions())) == 1
    extract = "extract", "--parser", "none", *SMALL_GRIDS
    cli(*extract, "--annotations", "train=lab.csv", "--annotations", "test=clips/held.csv")
    write_csv(tmp_path / "clips/lab_.csv", [("video", "question", "answer"), ("d", "Who?", "x")])
    assert "would replace" in cli(*extract, "--videos", "clips", "--dry-run").text
    (tmp_path / "clips/lab_.csv").unlink()
    assert "Would store" not in cli(*extract, "--videos", "clips", "--dry-run").text
    assert open_store().datasets() == {"lab": ["test", "train"]}


def test_agqa_as_json_and_csv(tmp_path):
    record = {
        "question": "Why?",
        "answer": "no",
        "video_id": "50E06",
        "global": ["b", "a"],
        "steps": 2,
        "sg_grounding": {"0": [1]},
    }
    assert read(write_json(tmp_path / "train_balanced.txt", {"50E06-8": record})) == (
        "agqa",
        [Question("50E06-8", "50E06", "Why?", "no", tags={"steps": 2, "type": ["a", "b"]})],
    )
    retyped = record | {"steps": "2", "ans_type": " Binary", "novel_comp": 1.0, "more_steps": "0"}
    _, (question,) = read(write_json(tmp_path / "test_balanced.txt", {"50E06-8": retyped}))
    tags = {"ans_type": "binary", "steps": 2, "novel_comp": 1, "more_steps": 0}
    assert question.tags == tags | {"type": ["a", "b"]}
    path = write_exactly(
        tmp_path / "Train_frameqa_question-balanced.csv",
        ",key,question,answer,vid_id,gif_name,description\n0,K-1,Why?,no,00607,00607,\n",
    )
    assert read(path) == ("agqa", [Question("K-1", "00607", "Why?", "no", alias="00607")])


def test_msvd_and_msrvtt_name_their_videos(tmp_path):
    record = {"id": 7, "video_id": 3, "question": "who sings?", "answer": "man"}
    write_exactly(tmp_path / "youtube_mapping.txt", "abc_1_5 vid3\n")
    for fields, expected in (
        ({}, ("msvd-qa", "abc_1_5")),
        ({"category_id": 1}, ("msrvtt-qa", "video3")),
    ):
        dataset, (question,) = read(write_json(tmp_path / "train_qa.json", [record | fields]))
        assert (dataset, question.video) == expected


def test_tgif_is_tab_separated_and_count_is_refused(tmp_path):
    text = (
        "gif_name\tquestion\ta1\ta2\ta3\ta4\ta5\tanswer\tvid_id\tkey\r\ng\tWhat, "
        "twice?\ta\tb\tc\td\te\t0\tACTION4\t1\r\n"
    )
    assert read(write_exactly(tmp_path / "Test_action_question.csv", text)) == (
        "tgif-action",
        [Question("ACTION4", "g", "What, twice?", options=tuple("abcde"), choice=0)],
    )
    with pytest.raises(VqaError, match="count task"):
        read(write_exactly(tmp_path / "Test_count_question.csv", text.replace("ACTION", "COUNT")))


def test_tvqa_is_options_and_with_subtitles_dialogue(tmp_path, no_java):
    row = {"q": "Who?", "qid": 5, "vid_name": "clip", "ts": "NaN-NaN", "answer_idx": 2}
    path = write_exactly(
        tmp_path / "tvqa_val.jsonl", json.dumps(row | {f"a{i}": f"o{i}" for i in range(5)}) + "\n"
    )
    write_exactly(
        tmp_path / "clip.srt",
        (
            "1\r\n00:00:01,0 --> 00:00:02,0\r\n<i>Hello</i>\r\nthere\r\n\r\n2\r\n00:00:03,0 "
            "--> 00:00:04,0\r\nBye\r\n"
        ),
    )
    assert read(path)[1][0].choice == 2
    assert read(path, 1) == (
        "tvqa-dialogue",
        [Dialogue("5", "clip", None, (("Who?", "o2"),), ("o2",), ("Hello there", "Bye"))],
    )
    assert [source.dataset for source in find_sources([str(path)], [], ReadOptions(), "x")] == [
        "x",
        "x-dialogue",
    ]
    for answer, metric in (("o2", "accuracy"), ("some words", "cider")):
        assert metric in score(write_json(tmp_path / "p.json", {"5": answer}), path)["metrics"]


def test_nextqa_ids_include_the_video(tmp_path):
    text = (
        "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n42,9,1,"
        "1,why,4,6,CW,a,b,c,d,e\n"
    )
    assert read(write_exactly(tmp_path / "val.csv", text))[1][0].id == "42_6"


def test_avsd_editions(tmp_path):
    def two_dialogues(answer, **fields):
        return {
            "dialogs": [
                {"image_id": "V", "dialog": [{"question": "q", "answer": answer}], **fields}
            ]
            * 2
        }

    references = {
        "images": [{"name": "V_0", "id": i} for i in (1, 2)],
        "annotations": [{"image_id": i, "caption": c} for i, c in ((1, "a"), (1, "b"), (2, "c"))],
    }
    write_json(tmp_path / "test_set4DSTC7-AVSD_multiref.json", references)
    dialogues = read(
        write_json(
            tmp_path / "test_set4DSTC7-AVSD.json",
            two_dialogues("__UNDISCLOSED__", caption="c", summary="s"),
        )
    )[1]
    assert dialogues == [
        Dialogue("V_0", "V", "c s", (("q", None),), ("a", "b")),
        Dialogue("V_0#2", "V", "c s", (("q", None),), ("c",)),
    ]
    assert read(write_json(tmp_path / "valid4DSTC10.json", two_dialogues(["x", "y"])))[1][
        0
    ].references == ("x", "y")


def test_the_split_comes_from_the_name_or_the_argument(tmp_path):
    content = {"A-1": {"question": "Why?", "answer": "no", "video_id": "A"}}
    test, unnamed = (
        write_json(tmp_path / name, content) for name in ("Test_balanced.txt", "more.txt")
    )
    assert [
        source.split for source in find_sources([str(test), f"valid={unnamed}"], [], ReadOptions())
    ] == [
        "test",
        "val",
    ]
    with pytest.raises(VqaError, match="does not say which split"):
        find_sources([str(unnamed)], [], ReadOptions())


def test_a_repeated_record_is_kept_once_and_a_shared_id_is_refused(cli, tmp_path):
    def write_questions(*rows):
        shared_fields = {"vid_name": "clip", "answer_idx": 2} | {f"a{i}": f"o{i}" for i in range(5)}
        lines = (json.dumps(shared_fields | {"qid": qid, "q": text}) for qid, text in rows)
        return write_exactly(tmp_path / "tvqa_val.jsonl", "\n".join(lines))

    predictions = write_json(tmp_path / "p.json", {"1": 2, "2": 0, "3": 2})
    path = write_questions((1, "Who?"), (2, "Why?"), (2, "Why?"), (3, "How?"), (1, "Who?"))
    assert "kept once (2, 1)" in cli("extract", "--annotations", path, "--parser", "none").text
    stored = open_store().records("tvqa", "val")
    assert [(record.id, record.question) for record in stored] == [
        ("1", "Who?"),
        ("2", "Why?"),
        ("3", "How?"),
    ]
    assert score(predictions, path)["examples"] == 3

    write_questions((1, "Who?"), (2, "Why?"), (3, "How?"), (1, "Why?"))
    assert "have the id 1" in cli("extract", "--annotations", path, "--parser", "none", code=1).text
    with pytest.raises(VqaError, match="have the id 1"):
        score(predictions, path)
