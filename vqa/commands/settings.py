"""`vqa settings`"""

import json
from typing import Annotated

from typer import Option

from vqa.commands.flags import Model, Preset
from vqa.common.console import say


def settings(
    model: Model,
    preset: Annotated[
        Preset | None, Option(help="The preset to list. Default: paper on a GPU, small on a CPU.")
    ] = None,
) -> None:
    """List a model's settings, with their values and meanings.

    Change one with `vqa train MODEL --set KEY=VALUE`. Settings that have no effect on the preset's
    model are left out.

    \b
    Example:
      vqa settings dsr --preset best
    """
    from vqa.tasks import table
    from vqa.tasks.settings import flatten, meanings
    from vqa.workflows.request import default_preset

    spec = table.find(model)
    name = preset.value if preset else default_preset(spec, None)
    chosen, meaning_of = spec.settings(name), meanings(spec.config)
    unused = spec.unused(chosen)
    say(f"# {spec.name}, preset {name} (version {spec.preset_version(name)})")
    for key, value in flatten(chosen.model_dump(mode="json")).items():
        if key not in unused:
            assignment = f"{key} = {json.dumps(value)}"
            say(f"{assignment:<38}  # {meaning_of[key]}" if key in meaning_of else assignment)
