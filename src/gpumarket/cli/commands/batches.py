"""Commands for batches: a task for each line or file."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, cast

import typer

from gpumarket.cli.actions.file_transfer import fetch_results, ordered
from gpumarket.cli.actions.follow_pools import follow_batch
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.job import command_in_short
from gpumarket.cli.display.output import (
    advise,
    counted,
    print_json,
    print_list,
    print_result,
    print_table,
    say,
)
from gpumarket.cli.display.pools import conclude_batch, print_workers, progress_of
from gpumarket.cli.options.common import AsJson, Before, Newest, client_of, text_option
from gpumarket.cli.options.order import takes_order
from gpumarket.client.home import typed_path
from gpumarket.records.errors import BadInput
from gpumarket.schema.fields import Json
from gpumarket.schema.pools import BatchJson, MapJson


@takes_order(MapJson, without=["items"])
def map_items(
    context: typer.Context,
    order: Json,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return at once, and leave it to the node.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run the command after `--` once for each line or file, with {} as that item, on leases that stay warm.

    What task N, from 0, writes into $GPUMARKET_OUT comes home to DIR/N. The same command again does only what is
    missing. It exits with 0 only if every task has succeeded. Ctrl-C cancels it.

    Example: gpumarket map --image python:3.12 --in . --each urls.txt --out results -- python embed.py {}
    """
    client = client_of(context)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    batch = ordered(client, order, lambda sent, key: client.start_batch(cast(MapJson, sent), key))
    name = batch["id"][:8]
    if batch["hidden"]:
        advise(f"Left out: {counted(batch['hidden'], 'name')} with a dot in front.")
    if not batch["total"]:
        advise("--each has no items, so there is nothing to do.")
    if detach:
        print_result(batch, batch["id"], as_json)
        if batch["is_staged"]:
            advise(f"Its results will wait on the node. To fetch them: gpumarket batches {name} --out DIR")
        return advise(f"To follow it: gpumarket logs -f {name}. To end it: gpumarket stop {name}")
    code = 0
    try:
        batch = follow_batch(client, batch["id"])
    except (KeyboardInterrupt, BrokenPipeError):
        code = 130
        with suppress(KeyboardInterrupt):
            batch = client.cancel_batch(batch["id"])
    if batch["is_staged"]:
        fetch_results(client, batch["id"], Path(order["outputs"]))
    if batch["reason"] == "no_match":
        explain_book(client, order)
        advise("To wait longer for a card, add --wait 1h.")
    if as_json:
        print_json(batch)
    conclude_batch(batch)
    raise typer.Exit(code or batch["state"] != "completed")


def batches(
    context: typer.Context,
    batch: Annotated[
        str | None, typer.Argument(metavar="[BATCH]", help="Show this one, with its workers.")
    ] = None,
    out: Annotated[
        str | None, text_option("--out", "DIR", "Fetch its results from a node elsewhere.")
    ] = None,
    limit: Newest = None,
    before: Before = None,
    as_json: AsJson = False,
) -> None:
    """Show the batches. `logs -f` follows one, and `stop` cancels it.

    Example: gpumarket batches --limit 10
    """
    if out and not batch:
        raise BadInput("--out needs the batch's id.")
    client = client_of(context)
    if not batch:
        return print_list(
            client.each("batches", limit=limit, before=before), _print_batches, "batch", as_json
        )
    found = client.batch(batch)
    if out:
        fetch_results(client, found["id"], typed_path(out))
    if as_json:
        return print_json(found)
    if found["finished"]:
        return conclude_batch(found)
    say(progress_of(found) + (f". Waiting: {found['trouble']}" if found["trouble"] else ""))
    return print_workers(found)


def _print_batches(found: Iterable[BatchJson]) -> None:
    rows = (
        (
            each["id"][:8],
            each["state"],
            f"{each['done']}/{each['total']}",
            each["failed"],
            command_in_short(each["command"], each["image"]),
            each["paid_usd"],
        )
        for each in found
    )
    print_table(("BATCH", "STATE", ">DONE", ">FAILED", "WHAT", ">PAID"), rows, wrapping="WHAT")
