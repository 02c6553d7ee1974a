import json
import re
from pathlib import Path

import pytest

import vqa
from tests.helpers import write_toy_features
from vqa.tasks.table import TASKS

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("model", TASKS)
def test_every_setting_is_documented(model):
    page = (DOCS / "settings.md").read_text()
    keys = [key for section in TASKS[model].settings(None).model_dump().values() for key in section]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []


def test_the_public_api_is_what_the_manual_lists():
    listed = re.findall(r"^\| `(\w+)", (DOCS / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name for name in vqa.__all__ if getattr(vqa, name))


def test_the_example_model_runs(cli, toy, tmp_path):
    questions = toy.folder / "files/open.csv"
    write_toy_features(tmp_path / "features.zarr", toy.videos)
    vqa.extract_features(annotations=questions, parser="none")
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)[1], {})
    scored = cli("score", "predictions.json", "--references", questions, "--json")
    assert json.loads(scored.out)["examples"] == 24
