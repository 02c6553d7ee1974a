import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import vqa
from tests import helpers, tiny_models
from tests.helpers import write_toy_features
from vqa.tasks.table import TASKS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("model", TASKS)
def test_every_setting_is_documented(model):
    page = (DOCS / "settings.md").read_text()
    keys = [key for section in TASKS[model].settings(None).model_dump().values() for key in section]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []


def test_the_public_api_is_what_the_manual_lists():
    listed = re.findall(r"^\| `(\w+)", (DOCS / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name for name in vqa.__all__ if getattr(vqa, name))


@pytest.mark.parametrize("model", TASKS)
@pytest.mark.parametrize("preset", ["paper", "small", "best"])
def test_the_listed_settings_are_explained_and_are_the_presets(cli, model, preset):
    listed = cli("settings", model, "--preset", preset).out
    assert all(re.search(r"  # \w.*\.$", line) for line in listed.splitlines()[1:])
    spec, values = TASKS[model], tomllib.loads(listed)
    assert values["train"]["learning_rate"] == spec.settings(preset).train.learning_rate
    assert spec.settings(preset, values) == spec.settings(preset)


@pytest.mark.parametrize("model", TASKS)
@pytest.mark.parametrize("key", ["lr", "learning_rte", "train.lr"])
def test_a_wrong_setting_suggests_the_nearest(model, key):
    with pytest.raises(vqa.VqaError, match=r"Did you mean train\.learning_rate\?"):
        TASKS[model].settings("small", {key: 1})


def test_the_example_loop_runs(cli, toy, tmp_path):
    questions = toy.folder / "files/open.csv"
    write_toy_features(tmp_path / "features.zarr", toy.videos)
    vqa.extract_features(annotations=questions, parser="none")
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)[1], {})
    scored = cli("score", "predictions.json", "--references", questions, "--json")
    assert json.loads(scored.out)["examples"] == 24


def test_the_tutorials_commands_run_as_typed(cli, in_process):
    """Folders of tiny models bear the hub's names."""
    for name, write in (
        ("google/siglip-base-patch16-224", tiny_models.siglip),
        ("sentence-transformers/all-MiniLM-L6-v2", tiny_models.bert),
    ):
        Path(name).mkdir(parents=True)
        write(Path(name))
    videos = helpers.toy_videos(5, 2)
    for name, (_, colours) in videos.items():
        helpers.painted(f"clips/{name}.mp4", *colours)
    helpers.write_toy_annotations(Path("files"), videos).joinpath("open.csv").rename(
        "questions.csv"
    )
    helpers.painted("new/a.mp4", "red", "blue")
    helpers.write_sheet("new.csv", "video,question\na,What came first?")
    said = ({"id": f"00{v}-{n}", "response": "It is red."} for v in (5, 6) for n in (0, 1))
    Path("llava.jsonl").write_text("\n".join(map(json.dumps, said)))

    lines = re.findall(r"^vqa (.*)", (DOCS / "tutorial.md").read_text(), re.MULTILINE)
    printed = {line: cli(*shlex.split(line, comments=True)).out for line in lines}
    (table,) = (text for line, text in printed.items() if "latex" in line)
    assert all(part in table for part in ("runs/llava", "over seeds", "blind run", "Paired tests"))
    assert list(helpers.predictions("answers")) == ["a-0"]
    assert Path("report.html").exists() and Path("features.h5").exists()


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                name,
                anchor,
            )
