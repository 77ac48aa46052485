"""Commands for sellers."""

import time
from typing import Annotated, Any, cast

import typer

from gpumarket.cli.options import AsJson, client_of, given, read_json_file, split_pair, text_option, typed
from gpumarket.cli.output import advise, counted, print_json, say
from gpumarket.cli.tables import MONEY, print_offers
from gpumarket.client.shapes import OfferJson, SellJson
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.keys import typed_key
from gpumarket.records.units import typed_duration_ms, typed_size_mb

_MAX_FILE_BYTES = 2**21


def _for_jobs(name: str, metavar: str, about: str) -> Any:
    return text_option(name, metavar, about, "Jobs")


def _say_why_no_jobs(listed: list[OfferJson]) -> None:
    for why in dict.fromkeys(item["no_jobs"] for item in listed if item["no_jobs"]):
        advise(f"No jobs are offered: {why}")


def sell(
    context: typer.Context,
    offer: Annotated[
        str | None, text_option("--offer", "FILE", "JSON: an offer, a list of them or a descriptor.")
    ] = None,
    label: Annotated[
        list[str] | None, text_option("--label", "K=V", "A label for each offer. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        text_option("--allow", "KEY", "Take IOUs and jobs from this buyer. Repeatable."),
    ] = None,
    voucher_every: Annotated[
        str | None, text_option("--voucher-every", "DURATION", "How often a buyer pays. The default is 10s.")
    ] = None,
    credit_window: Annotated[
        str | None, text_option("--credit-window", "DURATION", "The most to serve unpaid. The default is 2m.")
    ] = None,
    device: Annotated[
        list[str] | None, _for_jobs("--device", "CDI_NAME", "One for each card, in order: nvidia.com/gpu=0.")
    ] = None,
    image: Annotated[
        list[str] | None, _for_jobs("--image", "PATTERN", "Run only these: 'pytorch/*'.")
    ] = None,
    registry: Annotated[
        list[str] | None, _for_jobs("--registry", "HOST:PORT", "A private one that images may come from.")
    ] = None,
    job_disk: Annotated[
        str | None, _for_jobs("--job-disk", "SIZE", "For each job. The default is 20GB.")
    ] = None,
    notice: Annotated[
        str | None, _for_jobs("--notice", "DURATION", "From SIGTERM to the kill. The default is 10s.")
    ] = None,
    egress: Annotated[
        bool,
        typer.Option("--egress", help="Let jobs reach the web, from your address.", rich_help_panel="Jobs"),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the cards that a file declares: all of them or none. The same id again replaces an offer.

    Example: gpumarket sell --offer examples/rtx4090.json
    """
    from gpumarket.market.listing import Choices, offers_to_sell

    if offer is None:
        raise BadInput("name the cards to sell with --offer FILE. docs/selling.md shows how to write one.")
    terms = given(
        voucher_every_ms=typed("--voucher-every", voucher_every, typed_duration_ms),
        credit_window_ms=typed("--credit-window", credit_window, typed_duration_ms),
    )
    for_jobs = given(
        devices=device,
        images=image,
        registries=registry,
        job_disk_mb=typed("--job-disk", job_disk, typed_size_mb),
        notice_ms=typed("--notice", notice, typed_duration_ms),
        egress=egress,
    )
    labels = dict(split_pair("--label", pair) for pair in label or ())
    with within("--allow"):
        allowed = [typed_key(key) for key in allow or ()]
    with within(offer):
        document = read_json_file(offer, _MAX_FILE_BYTES)
        offers_to_sell(
            document, Choices(terms, labels), time.time_ns() // 10**6
        )  # So that a complaint names the file.
    client = client_of(context)
    listed = client.sell(
        cast(SellJson, {"offers": document, "labels": labels, "allow": allowed, **terms, **for_jobs})
    )
    (print_json if as_json else print_offers)(listed)
    node = client.status()
    advise(f"Listed {counted(len(listed), 'offer')} in the market {node['market']}, with declared cards.")
    if hub := node["hub"]:
        advise(f"Buyers pay in {MONEY[hub['kind']]}, through the hub at {hub['url']}.")
    else:
        advise("Buyers pay in signed IOUs: no money moves. To be paid, start the node with `up --hub URL`.")
    _say_why_no_jobs(listed)
    if not device:
        advise("It runs no jobs. For that, name each card with --device.")
    elif not (node["hub"] or allowed):
        advise("Jobs run only for buyers who pay through your hub, or whom you name with --allow KEY.")
    for hidden in (item for item in listed if not item["on_sale"]):
        advise(f"Nobody can rent {quoted(hidden['id'])} while its stock is {hidden['offer']['stock']}.")
    if unstated := [quoted(item["id"]) for item in listed if item["vram_mb"] is None]:
        advise(f"With no gpu.vram_mb, a request for --vram will not find {', '.join(unstated[:3])}.")
    if not node["peers"]:
        advise("No peer is connected yet, so no buyer sees them.")
    elif not node["addrs"]:
        advise("This node does not listen, so only its own peers can rent them.")


def unsell(
    context: typer.Context,
    offer: Annotated[str | None, typer.Argument(help="Its id, or the start of it. Without one, all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw offers from the market, and let their leases finish.

    Example: gpumarket unsell desk-4090
    """
    withdrawn = client_of(context).unsell(offer)
    if as_json:
        print_json(withdrawn)
    else:
        say(f"Withdrew {counted(len(withdrawn), 'offer')}." if withdrawn else "Nothing was on sale.")


def offers(context: typer.Context, as_json: AsJson = False) -> None:
    """Show what this node sells, and how much of it is free.

    Example: gpumarket offers
    """
    listed = client_of(context).offers()
    if as_json:
        print_json(listed)
    elif listed:
        print_offers(listed)
        _say_why_no_jobs(listed)
    else:
        advise("Nothing is on sale. List a card with `gpumarket sell`.")
