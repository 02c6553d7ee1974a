"""All that the manual shows exists, and every command, flag and variable is in the manual."""

import ast
import dataclasses
import inspect
import re

import pytest
import typer

import vqa
from tests.integration import manual
from vqa.cli import app
from vqa.datasets.records import Dialogue, Question
from vqa.extract.job import Extraction, Options
from vqa.media.frames import Frames
from vqa.pipeline import FeatureStore
from vqa.stores.exchange.importing import Imported
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Grids, Objects, Sound, Vectors
from vqa.stores.features.speech import Speech
from vqa.tasks.base import Answer
from vqa.tasks.table import TASKS
from vqa.workflows.asking import Run

# Flags of sbatch, srun and other programs that the manual mentions without naming the program.
OTHER_PROGRAMS_FLAGS = {
    "--array",
    "--cpus-per-task",
    "--gpus",
    "--gpus-per-node",
    "--gpus-per-task",
    "--mem",
    "--ntasks",
    "--ntasks-per-node",
    "--signal",
    "--time",
}
# The classes of the objects that each public name returns, directly or through their methods.
RESULT_CLASSES = {
    "read_frames": [Frames],
    "extract_features": [Extraction],
    "import_features": [Imported],
    "open_store": [
        FeatureStore,
        Grids,
        Objects,
        Vectors,
        StoredFrames,
        Sound,
        Speech,
        Question,
        Dialogue,
    ],
    "load_run": [Run, Answer],
    "Model": [vqa.Model],
    "QuestionDataset": [vqa.QuestionDataset],
}
VARIABLE = re.compile(r"\bVQA_[A-Z0-9_]+")
NAME_OR_CALL = re.compile(r"(?P<prefix>vqa\.|\.)?(?P<name>\w+)(?:\((?P<arguments>.*)\))?")


def collect_flags(command, name="vqa"):
    """Map the full name of this command, and of each command under it, to the flags it takes."""
    flags = {"--help"}
    for parameter in command.params:
        flags.update(manual.FLAG.findall(" ".join(parameter.opts + parameter.secondary_opts)))
    flags_by_command = {name: flags}
    for word, subcommand in getattr(command, "commands", {}).items():
        flags_by_command |= collect_flags(subcommand, f"{name} {word}")
    return flags_by_command


FLAGS_BY_COMMAND = collect_flags(typer.main.get_command(app))
ALL_FLAGS = set().union(*FLAGS_BY_COMMAND.values())


def command_named_by(arguments):
    """Return the command that the arguments name, such as "vqa store info". It may not exist."""
    command = "vqa"
    for word in arguments:
        has_subcommands = any(name.startswith(f"{command} ") for name in FLAGS_BY_COMMAND)
        if not (has_subcommands and re.fullmatch(r"[a-z][a-z-]*", word)):
            break
        command += f" {word}"
    return command


def command_line_errors(code):
    """Yield a message for each command or flag in a snippet that vqa does not have."""
    for arguments in manual.vqa_arguments(code):
        command = command_named_by(arguments)
        if command not in FLAGS_BY_COMMAND:
            yield f"there is no `{command}`"
            continue
        # `vqa COMMAND --flag` stands for any command.
        is_generic = arguments[:1] == ["COMMAND"]
        known_flags = ALL_FLAGS if is_generic else FLAGS_BY_COMMAND[command]
        for flag in manual.FLAG.findall(" ".join(arguments)):
            if flag not in known_flags:
                yield f"`{command}` has no {flag}"
    if code.startswith("--"):
        for flag in manual.FLAG.findall(code):
            if flag not in ALL_FLAGS | OTHER_PROGRAMS_FLAGS:
                yield f"no command has {flag}"


def is_setting(key):
    return any(spec.has_setting(key) for spec in TASKS.values())


def variables_in_source():
    source = "\n".join(path.read_text() for path in (manual.ROOT / "vqa").rglob("*.py"))
    return set(VARIABLE.findall(source))


def variables_in_manual():
    return set(VARIABLE.findall("\n".join(page.read_text() for page in manual.PAGES)))


def has_member(cls, name):
    """Return whether instances have this field, method or attribute set by the constructor."""
    if dataclasses.is_dataclass(cls) and name in {field.name for field in dataclasses.fields(cls)}:
        return True
    return hasattr(cls, name) or bool(re.search(rf"self\.{name}\b.* = ", inspect.getsource(cls)))


def keywords_of(function):
    keywords = set(inspect.signature(function).parameters)
    if function is vqa.extract_features:  # It passes its other keywords on.
        keywords |= {field.name for field in dataclasses.fields(Options)}
    return keywords


def unknown_keywords(function, arguments):
    """Return the keywords in a signature such as "a, b=1, *, c" that the function does not take."""
    keywords = re.findall(r"(\w+)=", re.sub(r'"[^"]*"', "", arguments))
    _, _, keyword_only = arguments.partition("*,")
    keywords += re.findall(r"(?:^|,) (\w+)", keyword_only)
    return sorted(set(keywords) - keywords_of(function))


def api_errors(code, classes):
    """Yield a message if a code span shows a function, keyword or `.member` that does not exist."""
    match = NAME_OR_CALL.fullmatch(code)
    if match is None:
        return
    name, arguments = match["name"], match["arguments"]
    if match["prefix"] == ".":
        owners = [cls for cls in classes if has_member(cls, name)]
    elif match["prefix"] == "vqa." or arguments is not None:
        owners = [vqa] if hasattr(vqa, name) else []
    else:
        return
    if not owners:
        yield f"`{code}` does not exist"
    elif arguments:
        for keyword in unknown_keywords(getattr(owners[0], name), arguments):
            yield f"`{name}` has no keyword {keyword}"


def test_every_command_and_flag_in_the_manual_exists():
    errors = [
        f"{snippet.page}: {error}"
        for snippet in manual.snippets()
        for error in command_line_errors(snippet.code)
    ]
    assert errors == []


@pytest.mark.parametrize(
    ("code", "errors"),
    [
        ("srun --gpus=1 vqa train dsr --blind | tee --append log  # not --this", []),
        ('vqa ask a.mp4 "Is it --red?" --run run', []),
        ("vqa trian dsr", ["there is no `vqa trian`"]),
        ("vqa store mend", ["there is no `vqa store mend`"]),
        ("vqa demo && vqa report --blind", ["`vqa report` has no --blind"]),
        ("--blinded", ["no command has --blinded"]),
    ],
)
def test_mistakes_in_a_command_line_are_noticed(code, errors):
    assert list(command_line_errors(code)) == errors


def test_every_setting_in_the_manual_exists():
    keys = []
    for snippet in manual.snippets():
        keys += re.findall(r"--set[ =]['\"]?([a-z][\w.]*)", snippet.code)
    page = (manual.DOCS / "settings.md").read_text()
    for first_heading, cells in manual.table_rows(page):
        if re.search(r"\b(key|setting)", first_heading, re.IGNORECASE):
            keys += manual.inline_code(cells[0])
    for code in manual.inline_code(page):
        keys += re.findall(r"^(?:model|train|data|eval|job)\.(?!safetensors)\w+", code)
    assert len(keys) > 50
    assert [key for key in keys if not is_setting(key)] == []


def test_every_variable_in_the_manual_exists():
    assert variables_in_manual() - variables_in_source() == set()


@pytest.mark.slow
def test_every_name_keyword_and_member_in_the_api_page_exists():
    page = (manual.DOCS / "api.md").read_text()
    all_classes = [cls for classes in RESULT_CLASSES.values() for cls in classes]
    errors = []
    for code in manual.inline_code(page):
        errors += api_errors(code, all_classes)

    # A table row about a public name may show only that name's own members and keywords.
    for _, cells in manual.table_rows(page):
        name = re.match(r"`?(\w*)", cells[0])[1]
        if name not in vqa.__all__:
            continue
        for code in manual.inline_code(" ".join(cells[1:])):
            errors += api_errors(code, RESULT_CLASSES.get(name, []))
            if re.match(r"\w+=", code):
                for keyword in unknown_keywords(getattr(vqa, name), code):
                    errors.append(f"`{name}` has no keyword {keyword}")
    assert errors == []


def test_the_api_pages_examples_call_only_what_exists():
    program = "\n".join(manual.python_blocks((manual.DOCS / "api.md").read_text()))
    for node in ast.walk(ast.parse(program)):
        if isinstance(node, ast.Call) and re.fullmatch(r"vqa\.\w+", ast.unparse(node.func)):
            function = getattr(vqa, node.func.attr)
            assert {keyword.arg for keyword in node.keywords} <= keywords_of(function)


@pytest.mark.parametrize(
    "code", ["open_stores(path)", ".pixel", "load_run(path, *, wieghts)", ".ask(video, begin=1)"]
)
def test_mistakes_in_the_api_page_are_noticed(code):
    assert len(list(api_errors(code, [Frames, Run]))) == 1


def test_every_command_flag_and_variable_is_in_the_manual():
    documented = variables_in_manual()
    for snippet in manual.snippets():
        documented.update(manual.FLAG.findall(snippet.code))
        documented.update(map(command_named_by, manual.vqa_arguments(snippet.code)))
    # A group, such as `vqa store`, is documented by any of its commands.
    documented |= {name.rpartition(" ")[0] for name in documented}
    offered = set(FLAGS_BY_COMMAND) | ALL_FLAGS | variables_in_source()
    undocumented = sorted(offered - documented)
    assert not undocumented, f"The manual does not mention {', '.join(undocumented)}."
