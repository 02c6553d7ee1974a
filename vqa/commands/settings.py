"""`vqa settings`: list a model's settings as TOML."""

import json
from typing import Annotated

from typer import Option

from vqa.commands.flags import PRESETS_HELP, Model, Preset
from vqa.common.console import say


def settings(
    model: Model,
    preset: Annotated[
        Preset | None, Option(help=f"The preset whose values to list. {PRESETS_HELP}")
    ] = None,
) -> None:
    """List a model's settings, with their values and meanings.

    To change a setting, use `vqa train MODEL --set KEY=VALUE`. Or save this list as a file, edit
    it, and pass it to `vqa train MODEL --config FILE`. Settings that have no effect with the
    chosen preset are left out.

    \b
    Example:
      vqa settings dsr --preset best
    """
    from vqa.tasks import table
    from vqa.tasks.settings import flatten, meanings
    from vqa.workflows.request import default_preset

    spec = table.find(model)
    preset_name = preset.value if preset else default_preset(spec, None)
    preset_settings = spec.settings(preset_name)
    descriptions = meanings(spec.config)
    unused_keys = spec.unused(preset_settings)
    say(f"# {spec.name}, preset {preset_name} (version {spec.preset_version(preset_name)})")
    for key, value in flatten(preset_settings.model_dump(mode="json")).items():
        if key in unused_keys:
            continue
        line = f"{key} = {json.dumps(value)}"
        if key in descriptions:
            line = f"{line:<38}  # {descriptions[key]}"
        say(line)
