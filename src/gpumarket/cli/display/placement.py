"""Where a group landed, for people."""

from collections.abc import Iterator

from gpumarket.cli.display.output import counted
from gpumarket.lease.links import format_latency
from gpumarket.records.units import format_bandwidth
from gpumarket.schema.bids import BidJson, PlacementJson, RankLinkJson

_MOST_LINKS = 6


def placement_lines(bid: BidJson) -> Iterator[str]:
    if not (placement := bid.get("placement")):  # A node of 0.1.0 does not say.
        return
    if placement["links"] or placement["network"]:
        yield placement_in_short(bid, placement)
    links = sorted(placement["links"], key=_slowest_first)
    for link in sorted(links[:_MOST_LINKS], key=lambda link: link["ranks"]):
        yield f"  {_link_in_words(link)}"
    if links[_MOST_LINKS:]:
        yield f"  Those are the slowest. `gpumarket bids --json` has all {len(links)}."
    for warning in placement["warnings"]:
        yield f"Warning: {warning['detail']}"
    if machine := placement["one_machine"]:
        yield machine["detail"]


def placement_in_short(bid: BidJson, placement: PlacementJson) -> str:
    nodes, links = bid["order"].get("nodes") or 1, placement["links"]
    head = f"{nodes} machines" + " on a private network" * placement["network"]
    if (latency_ms := placement["latency_ms"]) is None:
        return f"{head}."
    figures = [f"round trips of up to {format_latency(round(1000 * latency_ms))}"]
    if (bandwidth_bps := placement["bandwidth_bps"]) is not None:
        figures.append(f"at least {format_bandwidth(bandwidth_bps)}")
    relayed = sum(link["relayed"] for link in links)
    figures.append(counted(relayed, "relayed link") if relayed else "no relayed link")
    pairs = nodes * (nodes - 1) // 2
    return f"{head}: {', '.join(figures)}." + f" Measured {len(links)} of {pairs} links." * (
        len(links) < pairs
    )


def _slowest_first(link: RankLinkJson) -> tuple[bool, float, float]:
    slower_bps = min(link["out_bps"] or float("inf"), link["back_bps"] or float("inf"))
    return link["latency_ms"] is not None, slower_bps, -(link["latency_ms"] or 0)


def _link_in_words(link: RankLinkJson) -> str:
    head = "rank{} to rank{}".format(*link["ranks"])
    if link["latency_ms"] is None:
        return f"{head}: unreachable"
    parts = [format_latency(round(1000 * link["latency_ms"]))]
    if link["out_bps"] is not None and link["back_bps"] is not None:
        parts.append(f"{format_bandwidth(link['out_bps'])} out, {format_bandwidth(link['back_bps'])} back")
    return f"{head}: {', '.join(parts)}, {'relayed' if link['relayed'] else 'direct'}"
