"""`vqa doctor`"""

import typer

from vqa.commands.flags import DEFAULT_STORE, Json, StorePath
from vqa.common.console import print_json, say


def doctor(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Check this node: torch, each GPU, the decoders, weights, Java, the store and SLURM.

    It downloads nothing, and exits with 1 if it finds a fault.

    \b
    Example:
      srun --gpus=1 --time=5 vqa doctor
    """
    from vqa.workflows.doctor import examine

    findings = []
    for one in examine(store):
        findings.append(one)
        if not as_json:
            say(
                f"{one.state:<8}{one.check:<10}{one.detail}"
                + (f"\n{'':<18}{one.remedy}" if one.remedy else "")
            )
    healthy = all(one.state != "fault" for one in findings)
    if as_json:
        print_json({"healthy": healthy, "checks": list(map(vars, findings))})
    if not healthy:
        raise typer.Exit(1)
