"""`vqa doctor`: run the checks of this machine, and print their findings."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from vqa.commands.flags import DEFAULT_STORE, Json, StorePath
from vqa.common.console import format_count, print_json, say

if TYPE_CHECKING:
    from vqa.workflows.doctor.finding import Finding


def _print_finding(finding: "Finding") -> None:
    """Print the finding as a row of a table, with its remedy, if any, under the detail."""
    first_columns = f"{finding.state:<8}{finding.check:<10}"
    say(first_columns + finding.detail)
    if finding.remedy:
        say(" " * len(first_columns) + finding.remedy)


def doctor(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Check that this machine is ready to extract and train.

    This checks PyTorch, each GPU, the video decoders, the cached pretrained weights, Java, the
    store's disk and the SLURM job. It downloads nothing. Each result is `ok`, a `warning` (some
    jobs may be affected) or a `fault` (fix it first). The exit code is 1 if there is a fault.

    \b
    Examples:
      vqa doctor
      srun --gpus=1 --time=5 vqa doctor
    """
    from vqa.workflows.doctor.checks import run_checks

    findings = []
    for finding in run_checks(store):
        findings.append(finding)
        if not as_json:
            _print_finding(finding)

    faults = [finding for finding in findings if finding.state == "fault"]
    if as_json:
        print_json({"healthy": not faults, "checks": [asdict(finding) for finding in findings]})
    elif faults:
        say(f"Found {format_count(len(faults), 'fault')}. The line under each says how to fix it.")
    else:
        say("Found no faults.")
    if faults:
        raise typer.Exit(1)
