"""The `gpumarket` command, and the one place where errors become advice and an exit status."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from gpumarket.cli import (
    bid_commands,
    block_commands,
    card_commands,
    doctor_command,
    event_command,
    hub_commands,
    lease_commands,
    mcp_command,
    member_commands,
    node_commands,
    reach_commands,
    run_commands,
    search_commands,
    sell_commands,
    service_commands,
    token_commands,
    verify_command,
    wallet_commands,
)
from gpumarket.cli.options import text_option
from gpumarket.cli.order_options import RunCommand
from gpumarket.cli.output import advise
from gpumarket.records.errors import BadInput, CannotDo

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)

_COMMANDS = {
    "The node": (
        node_commands.demo,
        node_commands.up,
        node_commands.down,
        node_commands.status,
        node_commands.ui,
        doctor_command.doctor,
    ),
    "Selling": (
        sell_commands.sell,
        sell_commands.unsell,
        sell_commands.offers,
        card_commands.cards,
        card_commands.pause,
        card_commands.resume,
        card_commands.benchmark,
    ),
    "Buying": (search_commands.search, search_commands.prices, lease_commands.rent, lease_commands.release),
    "Bids": (bid_commands.bids, bid_commands.amend, bid_commands.cancel, bid_commands.budget),
    "Jobs": (
        run_commands.jobs,
        run_commands.logs,
        run_commands.stop,
        reach_commands.cp,
        reach_commands.forward,
    ),
    "Trust": (member_commands.invite, block_commands.block, block_commands.unblock),
    "Records": (lease_commands.leases, lease_commands.ledger, event_command.events, verify_command.verify),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
    if _panel == "Buying":
        app.command(cls=RunCommand, rich_help_panel="Bids")(bid_commands.bid)
    if _panel == "Bids":
        app.command(cls=RunCommand, rich_help_panel="Jobs")(run_commands.run)
        app.command("exec", rich_help_panel="Jobs")(reach_commands.execute)
app.command(rich_help_panel="Buying")(mcp_command.mcp)
app.add_typer(service_commands.service, name="service", rich_help_panel="The node")
app.add_typer(member_commands.members, name="members", rich_help_panel="Trust")
app.add_typer(token_commands.token, name="token", rich_help_panel="Trust")
app.add_typer(wallet_commands.wallet, name="wallet", rich_help_panel="Money")
app.add_typer(hub_commands.hub, name="hub", rich_help_panel="Money")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gpumarket {version('gpumarket')}")
        raise typer.Exit


@app.callback()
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
    gc.freeze()  # Or leaving would walk everything that was imported.
    run_command(app, "gpumarket")


def run_command(commands: typer.Typer, name: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        commands()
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
