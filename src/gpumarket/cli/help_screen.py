"""How the help shows options."""

from typing import Any

import typer
from typer.core import TyperGroup

HELP_NAMES = {"help_option_names": ["--help", "-h"]}


class PlainFlags(TyperGroup):
    """Typer shows a flag as `--json <bool>`, which reads as if it took a value."""

    def make_context(self, *args: Any, **options: Any) -> Any:
        _clear_flags(self)
        return super().make_context(*args, **options)


def _clear_flags(command: Any) -> None:
    for parameter in command.get_params(typer.Context(command, **HELP_NAMES)):  # type: ignore[arg-type]
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _clear_flags(each)
