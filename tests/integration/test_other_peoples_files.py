"""Other people's files, through whole commands and into DSR's batches."""

import json

import vqa
from tests.datasets.reading import printed_flags, write
from tests.helpers import SMALL_GRIDS, painted
from vqa.datasets.records import Question
from vqa.tasks.dsr import batches


def test_ids_that_end_in_a_span_get_their_video(cli, by_colour):
    painted("videos/cat.mp4", "red", "blue", each=20)
    write("train.csv", "video,question,answer\ncat_0_1.8,What?,red\ncat_2.2_4,What?,blue")
    command = ("extract", "--annotations", "train.csv", "--parser", "none")
    cli(*command, "--videos", "videos", *SMALL_GRIDS)
    cli(*command)
    clips = [record.clip for record in vqa.open_store().records("questions", "train")]
    assert clips == ["cat#t=0,1.8", "cat#t=2.2,4"]


def test_score_takes_the_flags_that_it_prints_and_skips_bad_rows(cli):
    rows = "1,a,Who?,x|y|z,3\n2,b,Who?,x|y|z,1\n3,c,,x|y|z,1"
    write("test.csv", f"id,video,question,options,answer\n{rows}")
    write("p.csv", "uuid,pred\n1,2\n2,1\n3,1")
    command = ["score", "p.csv", "--references", "test.csv", "--skip-bad-rows", "--json"]
    command += printed_flags(cli(*command, code=1).err)[0]
    command += printed_flags(cli(*command, code=1).err)[1]
    scored = json.loads(cli(*command).out)
    assert (scored["metrics"]["accuracy"], scored["coverage"]["skipped_rows"]) == (0.5, 1)


def test_dsr_is_never_offered_an_empty_option():
    records = [Question("1", "a", "Is it?", options=("", "yes", "no"), choice=1)]
    assert batches.option_rows(records, predicting=True).tolist() == [[-1, 1, 2]]
    assert batches.option_columns(records, ["", "no", "yes"], predicting=True).tolist() == [
        [-1, 2, 1]
    ]
