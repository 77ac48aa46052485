"""Commands that start the node with the machine."""

from typing import Annotated

import typer

from gpumarket.cli.display.output import advise, print_json, print_result, say
from gpumarket.cli.options.common import AsJson, home_of

service = typer.Typer(
    no_args_is_help=True,
    help="Start the node, and a hub, with the machine.\n\nExample: gpumarket service install",
)


@service.command()
def install(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the units.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have systemd run this home's node, and its hub if it has one, now and after each boot or crash.

    Example: gpumarket service install
    """
    from gpumarket.daemon import service as systemd

    home = home_of(context)
    if dry_run:
        units = {
            str(systemd.unit_path(home, daemon)): text for daemon, text in systemd.units_of(home).items()
        }
        return print_result(units, "\n".join(f"# {path}\n{text}" for path, text in units.items()), as_json)
    paths = {daemon: systemd.unit_path(home, daemon) for daemon in systemd.install(home)}
    at_boot = systemd.linger()
    if as_json:
        print_json({"units": [*map(str, paths.values())], "at_boot": at_boot})
    for daemon, path in () if as_json else paths.items():
        say(
            f"The {daemon} runs as {path.name}, and starts {'with the machine' if at_boot else 'when you log in'}."
        )
    return None if at_boot else advise("To start with the machine instead: sudo loginctl enable-linger $USER")


@service.command()
def uninstall(context: typer.Context, as_json: AsJson = False) -> None:
    """Stop those services and remove them. The home stays as it is.

    Example: gpumarket service uninstall
    """
    from gpumarket.daemon import service as systemd

    removed = systemd.uninstall(home_of(context))
    print_result(
        {"removed": removed},
        f"Stopped and removed: the {' and the '.join(removed)}." if removed else "No service was installed.",
        as_json,
    )
