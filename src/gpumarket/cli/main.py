"""The `gpumarket` command, and the one place where errors become advice and an exit status."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from gpumarket.cli.display.output import advise
from gpumarket.cli.options.common import text_option
from gpumarket.lazy_imports import keep_httpx_lean
from gpumarket.records.errors import BadInput, CannotDo

# For each panel of the help, the modules and their commands.
_COMMANDS = {
    "The node": {
        "node": "demo up down status ui",
        "doctor": "doctor",
        "backups": "backup restore",
        "service": "service",
        "uninstall": "uninstall",
    },
    "Selling": {
        "sell": "sell unsell offers",
        "members": "name",
        "cards": "cards pause resume benchmark",
        "volumes": "cache",
        "companion": "companion",
    },
    "Buying": {"search": "search prices", "leases": "rent release", "mcp": "mcp"},
    "Bids": {"bids": "bid bids amend cancel budget"},
    "Jobs": {
        "jobs": "run jobs logs stop",
        "job_access": "exec cp forward",
        "dev": "dev",
        "ssh": "ssh ssh-config",
        "volumes": "volumes",
    },
    "Endpoints and batches": {"endpoints": "serve endpoints unserve", "batches": "map batches"},
    "Running a market": {"market": "market", "invites": "invite invites", "members": "members"},
    "Trust": {
        "leases": "prove",
        "blocks": "block unblock",
        "tokens": "token",
    },
    "Money": {"wallet": "wallet", "hub": "hub"},
    "Records": {"leases": "leases", "ledger": "ledger", "events": "events", "verify": "verify"},
}
_FUNCTIONS = {"exec": "execute", "map": "map_items"}  # Python has these names.
_PLACES = {
    name: (panel, module)
    for panel, modules in _COMMANDS.items()
    for module, names in modules.items()
    for name in names.split()
}


def build_app(words: Sequence[str] = ()) -> typer.Typer:
    """With only the command that these words name, if they do. Building all takes longer than running most."""
    while words and words[0].partition("=")[0] in ("--home", "--url", "--token"):
        words = words[1 if "=" in words[0] else 2 :]
    app = typer.Typer(
        context_settings={"help_option_names": ["--help", "-h"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(_root)
    for name in words[:1] if words and words[0] in _PLACES else _PLACES:
        panel, module = _PLACES[name]
        command = getattr(
            import_module(f"gpumarket.cli.commands.{module}"),
            _FUNCTIONS.get(name) or name.replace("-", "_"),
        )
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        elif name in ("run", "bid", "dev", "serve", "map"):
            from gpumarket.cli.options.order import RunCommand

            app.command(name, cls=RunCommand, rich_help_panel=panel)(command)
        else:
            app.command(name, rich_help_panel=panel)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gpumarket {version('gpumarket')}")
        raise typer.Exit


def _root(
    home: Annotated[
        str | None, text_option("--home", "DIR", "The node's folder. Also GPUMARKET_HOME.")
    ] = None,
    url: Annotated[
        str | None, text_option("--url", "URL", "Drive a node elsewhere. Also GPUMARKET_URL.")
    ] = None,
    token: Annotated[
        str | None, text_option("--token", "TOKEN", "For --url. GPUMARKET_TOKEN keeps it out of `ps`.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A peer-to-peer spot market for GPUs. Try `gpumarket demo`."""


def main() -> None:
    keep_httpx_lean()
    app = build_app(sys.argv[1:])
    gc.freeze()  # Or leaving would walk everything that was imported.
    run_command(app, "gpumarket")


def run_command(commands: typer.Typer, name: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        commands(windows_expand_args=False)  # A * or a %VAR% may be meant for a container.
    except (BadInput, CannotDo) as error:
        advise(f"{name}: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except OSError as error:
        advise(f"{name}: {error.filename or 'the system'}: {error.strerror or error}.")
        sys.exit(1)
    except Exception as error:
        if os.environ.get("GPUMARKET_DEBUG"):
            raise
        advise(f"{name}: this is a bug: {error!r}. GPUMARKET_DEBUG=1 shows where it happened.")
        sys.exit(1)
