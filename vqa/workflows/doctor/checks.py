"""The list of the doctor's checks, and the code that runs them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from vqa.common.console import working
from vqa.common.hardware import CUDA_INSTALL
from vqa.workflows.doctor.devices import check_device, check_torch, list_gpus
from vqa.workflows.doctor.finding import Finding
from vqa.workflows.doctor.slurm import check_slurm
from vqa.workflows.doctor.software import check_decoders, check_java, check_weights
from vqa.workflows.doctor.storage import check_store

REINSTALL = "Install vqa and its dependencies again."
MAX_ERROR_CHARACTERS = 300


def _run_check(
    name: str, check: Callable[[], Iterator[Finding]], remedy_if_it_raises: str
) -> list[Finding]:
    """Run a check and return its findings. An exception becomes a finding of a fault."""
    findings = []
    try:
        with working(f"Checking {name}"):
            for finding in check():
                findings.append(finding)
    except Exception as error:  # A broken machine can raise anything.
        detail = str(error)[:MAX_ERROR_CHARACTERS] or type(error).__name__
        findings.append(
            Finding(check=name, state="fault", detail=detail, remedy=remedy_if_it_raises)
        )
    return findings


def run_checks(store_path: Path) -> Iterator[Finding]:
    """Run every check in turn, and yield each one's findings as soon as it ends."""
    torch_findings = _run_check("torch", check_torch, REINSTALL)
    yield from torch_findings

    gpus = list_gpus() if torch_findings[0].state == "ok" else []
    device_remedy = REINSTALL
    if gpus:
        device_remedy = f"Try another node. If all fail, install another torch: {CUDA_INSTALL}"
    for device in ["cpu", *gpus]:
        yield from _run_check(device, partial(check_device, device), device_remedy)

    yield from _run_check("decoders", check_decoders, REINSTALL)
    yield from _run_check("weights", check_weights, "Run `vqa fetch` again.")
    yield from _run_check("java", check_java, "Install openjdk again.")
    yield from _run_check("store", partial(check_store, store_path), "Check the path of --store.")
    yield from _run_check("slurm", check_slurm, "Check the job's SLURM variables.")
