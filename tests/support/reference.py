"""Writes docs/commands.md from the command line itself: `python -m tests.support.reference`."""

from pathlib import Path

import typer

from gpumarket.cli.main import build_app

PAGE = Path(__file__).parents[2] / "docs/commands.md"
_OPENING = """# Commands

This page is generated from the commands' own help, which you can also read in a terminal:

```sh
gpumarket run --help
```

[Running a node](nodes.md#what-all-commands-share) says how values are written, and what the exit codes mean.
"""


def reference():
    return "\n".join([_OPENING, *_sections("gpumarket", typer.main.get_command(build_app()))])


def _sections(name, command):
    about, _, example = command.help.partition("Example: ")
    yield f"## {name}\n\n{about.strip()}\n"
    if example:
        yield f"```sh\n{example}\n```\n"
    if rows := [f"| `{_written(each)}` | {each.help} |\n" for each in command.params]:
        yield "| Argument or option | Meaning |\n|---|---|\n" + "".join(rows)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _sections(f"{name} {word}", inner)


def _written(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    return " ".join(filter(None, [", ".join(parameter.opts + parameter.secondary_opts), parameter.metavar]))


if __name__ == "__main__":
    PAGE.write_text(reference())
