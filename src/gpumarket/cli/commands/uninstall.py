"""The command that removes what `./install` installed."""

import typer

from gpumarket.cli.display.output import print_result
from gpumarket.cli.options.common import AsJson, home_of


def uninstall(context: typer.Context, as_json: AsJson = False) -> None:
    """Remove what ./install installed, and stop its nodes, hubs and services. The homes stay.

    Example: gpumarket uninstall
    """
    from gpumarket.daemon.installation import Installation

    installation, own = Installation.of_this_program(), home_of(context)
    homes = sorted({str(home.path.resolve()) for home in (own, *installation.remove()) if home.path.is_dir()})
    kept = "".join(f"\n  {home}" for home in homes)
    print_result(
        {"removed": [str(installation.launcher), str(installation.folder)], "homes": homes},
        f"Removed {installation.launcher} and {installation.folder}.\n"
        + (
            f"These homes stay. Your money belongs to the keys in them:{kept}"
            if homes
            else "No home was touched."
        ),
        as_json,
    )
