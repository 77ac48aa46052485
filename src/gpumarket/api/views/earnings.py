"""What was earned on each day, in the local time of the node's machine."""

from operator import add

from fastapi import Request

from gpumarket.api.lists import paced
from gpumarket.lease.earnings import by_day
from gpumarket.node.node import Node
from gpumarket.records.units import DAY_MS


def utc_offset_s(node: Node) -> int:
    rig = node.context.rig
    return rig.utc_offset_s(node.context.clock.now_ms()) if rig else 0


async def earned_by_day(request: Request, node: Node, days: int) -> list[tuple[int, int]]:
    """Each day's start and its micro-dollars. Today comes last."""
    now_ms = node.context.clock.now_ms()
    midnight_ms = now_ms - (now_ms + 1000 * utc_offset_s(node)) % DAY_MS
    first_ms, amounts = midnight_ms - (days - 1) * DAY_MS, [0] * days
    async for page in paced(request, node.history.ledger.earnings_since(first_ms)):
        amounts = [*map(add, amounts, by_day(page, first_ms, days))]
    return [(first_ms + day * DAY_MS, amount) for day, amount in enumerate(amounts)]
