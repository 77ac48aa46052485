"""Commands for renting, and for leases."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, cast

import typer

from gpumarket.cli.actions.groups import advise_to_check, place_now, show_placement, undo
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.output import advise, hanging, print_json, print_list, print_result
from gpumarket.cli.display.proofs import proof_in_words
from gpumarket.cli.display.tables import print_leases
from gpumarket.cli.options.common import AsJson, Before, Newest, client_of
from gpumarket.cli.options.order import takes_order
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.schema.fields import Json
from gpumarket.schema.market import LeaseJson
from gpumarket.schema.orders import GroupJson, LimitsJson, MachineJson, RentJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client


_Lease = Annotated[str, typer.Argument(help="Its id, or the start of it.", show_default=False)]

_WHAT_NEXT = {
    "job_running": "Wait for it, or end it with `gpumarket stop JOB`. `run --verified` asks for a proof first.",
    "unsupported": "`gpumarket search --verified` shows the sellers that can.",
}


class _RentOptions(MachineJson, LimitsJson, GroupJson):
    pass


@takes_order(_RentOptions, without=["ports", "replace_ms"])
def rent(context: typer.Context, order: Json, as_json: AsJson = False) -> None:
    """Take the best match, and return the running lease. The node pays for it until it ends.

    With --nodes it returns a list of leases, and --max-price is for each of them.

    Example: gpumarket rent --gpu 4090 --max-price 0.50 --for 2h
    """
    if order.keys() & GroupJson.__annotations__:
        bidder, bid = place_now(context, order, is_attended=True)
        held = [bidder.lease(each) for each in bid["leases"]]
        print_json(held) if as_json else print_leases(held)
        show_placement(bid)
        return advise(f"To stop paying for all of them: gpumarket cancel {bid['id'][:8]}")
    from gpumarket.client.transport.caller import new_key

    client = client_of(context)
    wanted, key = cast(RentJson, order), new_key()
    try:
        lease = client.rent(wanted, key, "waiting")
    except KeyboardInterrupt:
        undo(lambda: client.release(client.rent(wanted, key, "gone")["id"]), "leases")
        raise
    except CannotDo as error:
        if error.code == "no_match":
            explain_book(client, order)
        elif error.code == "no_answer":
            advise_to_check("leases")
        raise
    _show(lease, as_json)
    if lease["state"] != "ended":
        if lease.get("runs_jobs"):
            advise(f"To use it: gpumarket run --lease {short_id(lease['id'])} --image IMAGE -- COMMAND")
        elif "runs_jobs" in lease:  # An older node does not say.
            advise("Its seller runs no jobs for you. `rent --jobs` takes only one that does.")
        advise(f"To stop paying: gpumarket release {short_id(lease['id'])}")
    return None


def leases(
    context: typer.Context, limit: Newest = None, before: Before = None, as_json: AsJson = False
) -> None:
    """Show all leases, bought and sold, ended ones too.

    Example: gpumarket leases --limit 10
    """
    print_list(client_of(context).each("leases", limit=limit, before=before), print_leases, "lease", as_json)


def release(context: typer.Context, lease: _Lease, as_json: AsJson = False) -> None:
    """End a lease. A buyer stops paying, and a seller takes its cards back.

    Example: gpumarket release 3f9a
    """
    client = client_of(context)
    ended = client.release(_lease_meant(client, lease))
    _show(ended, as_json)
    if ended["role"] == "buyer" and not ended["settled"]:
        who = "hub" if ended["end"] and ended["end"]["by"] == ended["seller"] and ended["hub"] else "seller"
        bound = "what it prepaid" if ended["record"].get("prepayMs") else "now"
        advise(
            f"The {who} has not confirmed yet. The node keeps telling it, and pays for no time after {bound}."
        )


def prove(context: typer.Context, lease: _Lease, as_json: AsJson = False) -> None:
    """Challenge a running lease's cards to show a floor of the speed and memory that their seller claims.

    It takes a few seconds, and needs the cards to itself. It exits with 1 unless they pass.

    Example: gpumarket prove 3f9a
    """
    client = client_of(context)
    held = client.lease(_lease_meant(client, lease))
    name, seller = short_id(held["id"]), short_id(held["seller"])
    try:
        proof = client.prove(held["id"])
    except CannotDo as error:
        mend = _WHAT_NEXT.get(error.code, "")
        raise CannotDo(error.code, f"{error} {mend}".strip()) from None
    print_result(proof, hanging("", proof_in_words(proof)), as_json)
    if proof["outcome"] == "failed":
        advise(f"You are still paying. To stop: gpumarket release {name}")
        advise(f"To keep clear of this seller: gpumarket block {seller}")
        advise("With --verified, a request pays only for cards that have passed.")
        raise typer.Exit(1)


def _lease_meant(client: "Client", prefix: str) -> str:
    """Someone who wants to stop paying may well give the id of the job."""
    try:
        return client.lease(prefix)["id"]
    except CannotDo as error:
        if error.code == "not_found":
            with suppress(CannotDo):
                return client.job(prefix)["lease"] or prefix
        raise


def _show(lease: LeaseJson, as_json: bool) -> None:
    if as_json:
        print_json(lease)
    else:
        print_leases([lease])
