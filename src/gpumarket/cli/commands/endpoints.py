"""Commands for endpoints: replicas of a server behind one URL."""

import signal
from typing import Annotated, cast

import typer

from gpumarket.cli.actions.file_transfer import ordered
from gpumarket.cli.actions.follow_pools import wait_until_served
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.output import advise, counted, print_json, print_pairs, print_result, usd
from gpumarket.cli.display.pools import print_endpoint, print_endpoints, show_last_output
from gpumarket.cli.options.common import AsJson, client_of
from gpumarket.cli.options.order import takes_order
from gpumarket.records.errors import BadInput
from gpumarket.schema.fields import Json
from gpumarket.schema.pools import ServeJson


@takes_order(ServeJson)
def serve(
    context: typer.Context,
    order: Json,
    detach: Annotated[bool, typer.Option("--detach", help="Do not wait for a replica to be ready.")] = False,
    as_json: AsJson = False,
) -> None:
    """Keep replicas of the HTTP server after `--` behind one URL with an API key.

    It returns once that URL takes requests, and you pay until `unserve`. The same name again rolls out the change.

    Example: gpumarket serve --gpu 4090 --name chat --image python:3.12 --port 8000 -- python -m http.server
    """
    client = client_of(context)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    served = ordered(client, order, lambda sent, key: client.serve(cast(ServeJson, sent), key))
    name, is_new = served["name"], not served["events"]
    try:
        found = served if detach else wait_until_served(client, served)
    except KeyboardInterrupt:
        if is_new:
            client.unserve(served["id"])
        advise(f"The endpoint {name} {'is ended' if is_new else 'goes on, and so does its rollout'}.")
        raise typer.Exit(130) from None
    if as_json:
        print_json({**found, "api_key": served["api_key"]})
    if found["reason"] or found["rollback"]:
        show_last_output(found["output"])
        if found["reason"] == "no_match":
            explain_book(client, order)
        advise(
            f"The endpoint {name} has {found['state']} ({found['reason']}): {found['detail']} "
            f"Billed ${usd(found['paid_usd'])}."
            if found["reason"]
            else f"The rollout is given up, and the old replicas go on: {found['rollback']}"
        )
        raise typer.Exit(1)
    if not as_json:
        print_pairs((("url", found["url"]), ("api key", served["api_key"])))
    advise(
        f"{counted(found['ready'], 'replica')} ready, at ${usd(found['usd_per_hour'])} an hour. "
        f"To stop paying: gpumarket unserve {name}"
    )
    if is_beyond_loopback(found["url"], order.get("listen", "")):
        advise("It speaks plain HTTP, so whoever is on the way can read the key. Put TLS in front of it.")


def is_beyond_loopback(url: str, listen: str) -> bool:
    """An endpoint that listens on every interface has a loopback URL."""
    is_everywhere = listen.strip().startswith(("0.0.0.0:", "[::]:"))
    return is_everywhere or not url.startswith(("http://127.", "http://[::1]", "http://localhost:"))


def endpoints(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Show this one, with its replicas.")
    ] = None,
    with_key: Annotated[bool, typer.Option("--key", help="Show its API key too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the endpoints, with their replicas, requests, latency, errors and cost.

    Example: gpumarket endpoints chat
    """
    if with_key and not name:
        raise BadInput("--key needs the endpoint's name.")
    client = client_of(context)
    if name:
        found = client.endpoint(name, with_key)
        print_json(found) if as_json else print_endpoint(found)
        return show_last_output(
            found["output"] if (found["reason"] or found["rollback"]) and not as_json else None
        )
    listed = client.endpoints()
    if as_json:
        return print_json(listed)
    return print_endpoints(listed) if listed else advise("There are no endpoints.")


def unserve(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="An endpoint's name.")],
    as_json: AsJson = False,
) -> None:
    """End an endpoint, and stop paying for its replicas. Its URL and key are given up.

    Example: gpumarket unserve chat
    """
    ended = client_of(context).unserve(name)
    print_result(
        ended, f"The endpoint {ended['name']} is ended. It has cost ${usd(ended['paid_usd'])}.", as_json
    )
