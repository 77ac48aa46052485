"""Chooses sellers that go well together in a group, and says what came of it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from math import inf

import trio
from attrs import define

from gpumarket.lease.bid import Bid, BidOrder
from gpumarket.lease.lease import Lease
from gpumarket.lease.links import pair_of
from gpumarket.lease.placement import OneMachine, Placement
from gpumarket.market.ask import Ask
from gpumarket.market.offers.offer import Offer
from gpumarket.market.search.groups import choose_close_group
from gpumarket.market.search.index import Match
from gpumarket.node.bidding.link_client import LinkClient
from gpumarket.node.bidding.link_memory import MISS_MS, LinkMemory, Misses
from gpumarket.node.bidding.link_survey import LinkSurvey
from gpumarket.node.buyer.chooser import Skip
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.ports.clock import Clock
from gpumarket.records.keys import short_id

# Tries whose links miss the limits. After so many an order for now fails, and a standing bid pauses between tries.
MAX_TRIES = 3

_FIRST_REST_MS = 10_000
_MOST_COUNTED, _MOST_TOLD = 256, 3
_FOR_EACH_MISS = 0.25  # Added to a seller's distance from all others, since it may be the cause.


@define(eq=False, slots=False)
class Placer:
    """Keeps a group away from sellers and pairs that cannot meet its order, and prefers those that suit it."""

    _own_key: str
    _clock: Clock
    _shortlist: Shortlist
    _client: LinkClient
    _is_last: Skip
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self._memory = LinkMemory(self._clock)

    async def choose(
        self,
        order: BidOrder,
        misses: Misses,
        beside: Sequence[Match],
        among: Callable[[Skip], Awaitable[list[Match]]],
    ) -> list[Match]:
        """`among` chooses from the asks that it is not told to skip."""

        def is_out(ask: Ask) -> bool:
            is_avoided = misses.sellers.get(ask.seller, (0,))[0] > steady_ms
            return is_avoided or bool(_obstacle(order, ask.offer))

        steady_ms = self._clock.steady_ms()
        prefers = order.job and order.network is None and not order.request.by_price
        if prefers and all(_gives_network(each.offer) for each in beside):
            found = await among(
                lambda ask: not _gives_network(ask.offer) or self._is_last(ask) or is_out(ask)
            )
            if found:
                return found
        return await among(is_out)

    def pick(self, bid: Bid, misses: Misses, ranked: list[Match], beside: Sequence[Match]) -> list[Match]:
        """The whole group, or one more that goes with those `beside` it."""

        def distance(one: Match, other: Match) -> float:
            pair = pair_of(one.ask.seller, other.ask.seller)
            if misses.links.get(pair, (0,))[0] > steady_ms:
                return inf
            known = self._memory.distance(one, other, order.links, by_price=order.request.by_price)
            return known + _FOR_EACH_MISS * (missed[pair[0]] + missed[pair[1]])

        order, steady_ms, missed = bid.order, self._clock.steady_ms(), misses.counts()
        return choose_close_group(
            ranked, len(beside) + 1 if beside else bid.wanted, order.same, beside, distance
        )

    def survey(self, order: BidOrder, misses: Misses, staying: Mapping[int, Lease]) -> LinkSurvey | None:
        """None for one machine, and for a group that wants neither a network nor anything of its links."""
        if order.nodes == 1 or (order.network is False and not any(order.links)):
            return None
        return LinkSurvey(
            self._clock, self._client, self._memory, self._nursery, order.links, misses, staying
        )

    def note_miss(self, misses: Misses) -> None:
        """A try has found no group within the limits. Each holds sellers' cards for nothing."""
        misses.tries += 1
        if misses.tries >= MAX_TRIES:
            rest_ms = min(_FIRST_REST_MS * 2 ** min(misses.tries - MAX_TRIES, 10), MISS_MS)
            misses.rests_until_ms = self._clock.steady_ms() + rest_ms

    async def one_machine(self, bid: Bid) -> OneMachine | None:
        """Asked before its sellers are reserved, since the machine may be one of them."""
        request, nodes = bid.request, bid.order.nodes
        if bid.wanted == 1:
            return None
        whole = replace(
            request,
            count=request.count * nodes,
            vcpu=request.vcpu and request.vcpu * nodes,
            ram_mb=request.ram_mb and request.ram_mb * nodes,
            max_rate=request.max_rate and request.max_rate * nodes,
        )
        found = await self._shortlist.best(
            whole, 1, lambda ask: ask.seller == self._own_key or self._is_last(ask)
        )
        return OneMachine(whole.count, found[0].rate) if found else None

    async def why_not(self, bid: Bid, misses: Misses) -> str | None:
        """If the network or the links are why it has no group, and not just the size of the book."""
        order = bid.order
        if not (order.network or any(order.links)):
            return None
        found = await self._shortlist.best(
            bid.request, _MOST_COUNTED, lambda ask: ask.seller == self._own_key
        )
        # A seller is left out only if all of its offers are.
        causes = {match.ask.seller: _obstacle(order, match.offer) for match in found}
        causes |= {match.ask.seller: None for match in found if not _obstacle(order, match.offer)}
        left_out = Counter(filter(None, causes.values()))
        if not (misses.tries or (left_out and len(causes) >= bid.wanted)):
            return None
        by_shortfall = sorted(misses.links.items(), key=lambda each: order.links.shortfall(each[1][1]))
        nearest = by_shortfall[:_MOST_TOLD]
        told = [
            *(f"{short_id(one)} and {short_id(other)}: {link}" for (one, other), (_, link) in nearest),
            *(f"{short_id(seller)} {why}" for seller, (_, why) in [*misses.sellers.items()][:_MOST_TOLD]),
            *(f"{count} matching seller{'s' * (count > 1)} {cause}" for cause, count in left_out.items()),
        ]
        told = told or ["Their links could not all be measured in time"]
        asked = " ".join(filter(None, ("--network" if order.network else "", str(order.links))))
        who = (
            "no seller was found beside the others" if bid.current else f"no {order.nodes} sellers were found"
        )
        best = " The best links that missed:" if nearest else ""
        return f"{who} that meet {asked}.{best}" + "".join(f"\n  {line}." for line in told)


def placement_of(
    bid: Bid, leases: Mapping[int, Lease], survey: LinkSurvey | None, one_machine: OneMachine | None
) -> Placement:
    """`leases` are by rank, with those that already ran. What is known of the links between those is kept."""
    ranks = {lease.agreement.seller: rank for rank, lease in leases.items()}
    links = survey.links_by_rank(ranks) if survey else []
    absent = tuple(sorted(rank for seller, rank in ranks.items() if survey and survey.took_no_part(seller)))
    if bid.current and (before := bid.placement):
        links += [link for link in before.links if bid.vacancy not in link[:2]]
        return before._replace(unmeasured=absent, links=tuple(sorted(links, key=lambda link: link[:2])))
    wants = bid.order.job is not None and bid.order.network is not False
    without = [
        rank for rank, lease in leases.items() if wants and not _gives_network(lease.agreement.claimed)
    ]
    links.sort(key=lambda link: link[:2])
    return Placement(wants and not without, tuple(without), absent, tuple(links), one_machine)


def _gives_network(offer: Offer | None) -> bool:
    return bool(offer and offer.jobs and offer.jobs.network)


def _obstacle(order: BidOrder, offer: Offer | None) -> str | None:
    """Why a seller cannot be in this group, as far as its offer shows."""
    terms, least_bps = offer.jobs if offer else None, order.links.min_bandwidth_bps
    if order.network and not _gives_network(offer):
        return "cannot give a network: the machine does not allow it, or its gpumarket is too old"
    if terms and any(order.links) and not terms.trees:  # Every release that measures has this term too.
        return "cannot measure links, since its gpumarket is too old"
    if terms and least_bps and terms.bandwidth_mbps and terms.bandwidth_mbps * 10**6 < least_bps:
        return "would cap a job's bandwidth below that"
    return None
