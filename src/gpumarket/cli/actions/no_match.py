"""Saying why nothing matches a request."""

from typing import TYPE_CHECKING

from gpumarket.cli.display.output import advise, counted
from gpumarket.cli.options.order import request_of
from gpumarket.schema.fields import Json
from gpumarket.schema.market import MissesJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.schema.status import StatusJson


def explain_book(client: "Client", order: Json) -> None:
    misses = client.explain(request_of(order))
    if (node := client.status())["clock_warning"]:
        advise(f"Check the time: {node['clock_warning']}")
    if misses["considered"]:
        print_misses(misses, "the book")
    elif not (tell_what_is_not_followed(node, order.get("gpu")) and node["peers"]):
        join = "" if node["peers"] else " Join one: `gpumarket up --join INVITE`."
        advise(
            f"The book is empty, with {counted(node['peers'], 'peer')} in the market {node['market']}.{join}"
        )


def tell_what_is_not_followed(node: "StatusJson", models: list[str] | None) -> bool:
    if (follows := node.get("follows")) is None:
        return False
    from gpumarket.market.interest import Interest

    if caveat := Interest(tuple(follows)).caveat(models or ()):
        advise(caveat)
    return bool(caveat)


def print_misses(misses: MissesJson, where: str) -> None:
    if misses["removed"] or not misses["considered"]:
        advise(f"Nothing matches, of {counted(misses['considered'], 'offer')} in {where}.")
    for step in misses["removed"]:
        advise(f"  {step['rule']} removed {step['count']}")
    for sentence in (*misses["suggestions"], *misses["nearest"]):
        advise(sentence)
