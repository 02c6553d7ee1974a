"""The manual's examples run, its links work, and it lists every setting and public name."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import vqa
from tests import helpers, tiny_models, tiny_vlms
from tests.integration.manual import DOCS, PAGES, python_blocks
from vqa.commands.flags import Preset
from vqa.tasks.table import TASKS

LOCAL_LINK = re.compile(r"\]\((?!http)(?P<file>[^)#]*)#?(?P<anchor>[^)]*)\)")


@pytest.mark.parametrize("model", TASKS)
def test_every_setting_is_documented(model):
    page = (DOCS / "settings.md").read_text()
    sections = TASKS[model].settings(None).model_dump()
    keys = [key for section in sections.values() for key in section]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []


def test_the_public_api_is_what_the_manual_lists():
    listed = re.findall(r"^\| `(\w+)", (DOCS / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name for name in vqa.__all__ if getattr(vqa, name))


@pytest.mark.parametrize(
    ("model", "preset"),
    [(name, preset) for name, spec in TASKS.items() for preset in Preset if preset in spec.presets],
)
def test_the_listed_settings_are_explained_and_are_the_presets(cli, model, preset):
    output = cli("settings", model, "--preset", preset).out
    assert all(re.search(r"  # \w.*\.$", line) for line in output.splitlines()[1:])
    spec = TASKS[model]
    listed = tomllib.loads(output)
    assert listed["train"]["learning_rate"] == spec.settings(preset).train.learning_rate
    assert spec.settings(preset, listed) == spec.settings(preset)


@pytest.mark.parametrize("model", TASKS)
@pytest.mark.parametrize("key", ["lr", "learning_rte", "train.lr"])
def test_a_wrong_setting_suggests_the_nearest(model, key):
    with pytest.raises(vqa.VqaError, match=r"Did you mean train\.learning_rate\?"):
        TASKS[model].settings("small", {key: 1})


@pytest.mark.slow
def test_the_example_loop_runs(cli, toy, tmp_path):
    questions = toy.folder / "files/open.csv"
    helpers.write_toy_features(tmp_path / "features.zarr", toy.videos)
    vqa.extract_features(annotations=questions, parser="none")
    examples = python_blocks((DOCS / "api.md").read_text())
    (training_loop,) = (code for code in examples if "DataLoader" in code)
    exec(training_loop, {})
    scored = cli("score", "predictions.json", "--references", questions, "--json")
    assert json.loads(scored.out)["examples"] == 24


def write_tutorial_inputs():
    """Write the videos, questions, predictions and pretrained models that the tutorial names."""
    # A local folder with a hub model's name is used in its place, so nothing is downloaded.
    for name, write_model in (
        ("google/siglip-base-patch16-224", tiny_models.siglip),
        ("sentence-transformers/all-MiniLM-L6-v2", tiny_models.bert),
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", tiny_vlms.smolvlm),
    ):
        Path(name).mkdir(parents=True)
        write_model(Path(name))

    videos = helpers.toy_videos(5, 2)
    for name, (_, colours) in videos.items():
        helpers.painted(f"clips/{name}.mp4", *colours)
    annotations = helpers.write_toy_annotations(Path("files"), videos)
    (annotations / "open.csv").rename("questions.csv")

    helpers.painted("new/a.mp4", "red", "blue")
    helpers.write_sheet("new.csv", "video,question\na,What came first?")

    test_ids = ["005-0", "005-1", "006-0", "006-1"]
    replies = [{"id": question_id, "response": "It is red."} for question_id in test_ids]
    Path("llava.jsonl").write_text("\n".join(map(json.dumps, replies)))


@pytest.mark.slow
def test_the_tutorials_commands_run_as_typed(cli, in_process):
    write_tutorial_inputs()
    commands = re.findall(r"^vqa (.*)", (DOCS / "tutorial.md").read_text(), re.MULTILINE)
    outputs = {command: cli(*shlex.split(command, comments=True)).out for command in commands}
    table, summary = (output for command, output in outputs.items() if "latex" in command)
    assert all(part in table for part in ("runs/llava", "over seeds", "blind run", "Paired tests"))
    assert list(helpers.predictions("answers")) == ["a-0"]
    assert "LLaVA" in summary and r"\caption" in summary
    written = ["report.html", "features.h5", "figure.pdf", "answers.csv", "my-model/README.md"]
    assert all(Path(name).stat().st_size for name in written)


def heading_anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in LOCAL_LINK.finditer(page.read_text()):
        target = page.parent / (link["file"] or page.name)
        assert target.exists(), link[0]
        if link["anchor"]:
            assert link["anchor"] in heading_anchors(target), link[0]
