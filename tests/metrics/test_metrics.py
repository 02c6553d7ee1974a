import subprocess
import sys

import numpy as np
import pytest

from vqa.datasets.records import Question
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.resampling import bootstrap_interval, paired_test
from vqa.metrics.scoring import score_split
from vqa.metrics.table import metrics_for
from vqa.stores.runs.examples import make_example


def test_importing_the_table_loads_no_large_library():
    script = "import sys, vqa.metrics.table; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "pydantic", "pycocoevalcap"} & set(modules)


@pytest.mark.parametrize("records", ["questions", "dialogues"])
def test_each_kind_of_record_has_one_headline(records):
    assert len([metric for metric in metrics_for(records) if metric.headline]) == 1


def test_binary_and_open_under_both_definitions():
    rows = [
        ("yes", "Yes ", "binary"),
        ("cup", "cup", "binary"),
        ("before", "no", "open"),
        ("door", None, "open"),
    ]
    records = [(Question("", "v", "?", a, tags={"ans_type": kind}), p) for a, p, kind in rows]
    examples = [make_example(record, prediction, {}) for record, prediction in records]
    groups = score_split("questions", ScoringInput(lambda: examples))["breakdown"]
    assert [groups["ans_type"][name]["accuracy"] for name in ("binary", "open")] == [1, 0]
    assert list(groups["answer_word"].values()) == [{"accuracy": 0.5, "examples": 2}] * 2


def test_intervals_widen_when_errors_cluster_by_video():
    together, apart = (
        bootstrap_interval(np.array([[right, size] for right in (0, size)] * (200 // size)))
        for size in (20, 1)
    )
    assert apart == pytest.approx([0.451, 0.549], abs=0.01)
    assert together[0] < 0.35 < 0.65 < together[1]


def test_paired_test_by_hand():
    # Five videos, each better in one run: 2 of the 32 ways to set the signs are as extreme.
    better, worse = ({str(i): [right, 4] for i in range(5)} for right in (3, 2))
    assert paired_test(better, worse) == {
        "difference": 0.25,
        "interval": None,  # Five videos are too few.
        "p": pytest.approx(2 / 32, abs=0.015),
    }
    assert paired_test(better, better)["p"] == 1
