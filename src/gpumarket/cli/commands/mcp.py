"""`gpumarket mcp`."""

import re
from importlib.util import find_spec
from typing import Annotated

import typer

from gpumarket.cli.options.common import text_option, typed
from gpumarket.client.home import typed_path
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.money import typed_usd
from gpumarket.records.units import typed_duration_ms


def mcp(
    context: typer.Context,
    budget: Annotated[
        str | None,
        text_option(
            "--budget",
            "USD",
            "What the agent may spend in total, across restarts. Without it, it only reads.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        text_option("--name", "NAME", "The agent's token, which keeps its budget and leases. Default: mcp."),
    ] = None,
    max_term: Annotated[
        str,
        typer.Option(
            "--max-term", metavar="DURATION", help="The longest that a lease may run, or a bid may wait."
        ),
    ] = "8h",
    folder: Annotated[
        str | None, text_option("--folder", "DIR", "Jobs may take inputs from here, and leave results here.")
    ] = None,
) -> None:
    """Serve the market to an AI agent, over MCP on standard input and output.

    Example: gpumarket mcp --budget 5
    """
    from gpumarket.records.bounds import MAX_TERM_MS, TOKEN_NAME

    if (micro_usd := typed("--budget", budget, typed_usd)) == 0:
        raise BadInput("--budget must be above 0. Leave it out for an agent that only reads.")
    if not 1000 <= (max_term_ms := typed("--max-term", max_term, typed_duration_ms) or 0) <= MAX_TERM_MS:
        raise BadInput("--max-term must be from 1s to 3650d.")
    if name is not None and not re.fullmatch(TOKEN_NAME, name):
        raise BadInput(f"--name: {quoted(name)} is not a token's name: up to 64 letters, digits and '.-_'.")
    shared = None if folder is None else typed_path(folder).resolve()
    if shared and not (folder and shared.is_dir()):
        raise BadInput(f"--folder: {quoted(folder)} is not a folder.")
    if not find_spec("mcp"):
        raise CannotDo("no_extra", "MCP needs an extra. Install it: pip install 'gpumarket[mcp]'")

    from gpumarket.cli.mcp.grant import Grant
    from gpumarket.cli.mcp.server import serve

    given = context.find_root().params
    serve(Grant(given["url"], given["token"], given["home"], name, micro_usd, max_term_ms, shared))
