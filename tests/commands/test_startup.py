import subprocess
import sys

import pytest

# Runs vqa, and exits at the moment that it first imports torch.
EXIT_ON_IMPORTING_TORCH = """
import os, sys, vqa.cli

def exit_on_torch(event, arguments):
    if event == "import" and arguments[0] == "torch":
        os._exit(42)

sys.addaudithook(exit_on_torch)
vqa.cli.main()
"""


def output_before_torch(*arguments):
    command = [sys.executable, "-c", EXIT_ON_IMPORTING_TORCH, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 42, result.stderr
    return result


@pytest.mark.parametrize("command", ["train dsr", "run dsr", "ask a.mp4 --run run --json"])
def test_slow_commands_speak_on_stderr_before_they_import_torch(command):
    result = output_before_torch(*command.split())
    assert result.stderr.count("Loading PyTorch") == 1
    assert result.stdout == ""


def test_only_the_first_process_of_a_job_announces_loading(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert "Loading" not in output_before_torch("train", "dsr").stderr
