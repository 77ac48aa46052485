"""What a node that follows the market does for sellers that do not."""

from collections import Counter, defaultdict
from collections.abc import Callable
from random import Random

import trio
from attrs import define

from gpumarket.market.ask import Ask
from gpumarket.market.auto_price import votes
from gpumarket.market.book import is_on_sale
from gpumarket.market.prices import card_title
from gpumarket.market.seniority import QUORUM
from gpumarket.market.steps import Steps, for_each
from gpumarket.node.core.pacing import paced
from gpumarket.node.gossip.fanout import MAX_ASKS_PER_MESSAGE
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import MAX_GOSSIP_BYTES
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import join_list, pack, split_list, unpack

CARRY_PROTOCOL = "/gpumarket/carry/1.0.0"
MAX_SAMPLE = 32

_SORT_EVERY_MS = 30_000


@define(eq=False, slots=False)
class AskForwarder:
    """Publishes asks for sellers in light mode, and answers their questions about the book."""

    _market: str
    _clock: Clock
    _random: Random
    _counts: Counter[str]
    _feed: Feed
    _stays: Callable[[], bool]

    def __attrs_post_init__(self) -> None:
        self._by_title: dict[str, list[Ask]] = {}
        self._voters: dict[str, tuple[list[Ask], list[Ask]]] = {}  # Of the titles that were asked for.
        self._sorted_until_ms = 0
        self._sorting = trio.Lock()

    async def answer(self, peer: str, data: bytes) -> bytes:
        feed = self._feed
        try:
            if len(data) > 2 * MAX_GOSSIP_BYTES:
                raise BadInput("it is too large.")
            head, *asks = split_list(data, MAX_ASKS_PER_MESSAGE + 1) or [b""]
            request = Fields(unpack(head))
            request.choice("market", (self._market,))
            offer_id, title = request.maybe("offerId", request.text), request.maybe("like", request.text)
        except BadInput as error:
            self._counts["bad_carry_request"] += 1
            return join_list([pack({"refused": "bad_message", "detail": str(error)})])
        if not (feed.is_following and feed.carry(peer, asks)):
            return join_list([pack({"refused": "busy"})])
        held = feed.book.get((peer, offer_id or ""))
        facts = {"nowMs": self._clock.now_ms(), "asks": feed.book.current, "stays": self._stays()}
        return join_list([pack({**facts, "seq": held.seq if held else None}), *await self._sample(title)])

    async def _sample(self, title: str | None) -> list[bytes]:
        if title is None:
            return []
        async with self._sorting:
            await paced(self._sort(title))
        (older, fresh), room = self._voters.get(title, ([], [])), MAX_GOSSIP_BYTES
        # Fresh keys have the weight in a sample that they have in a median, and come last in case it is cut.
        most_fresh = (
            min(len(older) // 2, MAX_SAMPLE // 3) if len(older) >= QUORUM else MAX_SAMPLE - len(older)
        )
        fresh = self._random.sample(fresh, min(len(fresh), most_fresh))
        chosen = self._random.sample(older, min(len(older), MAX_SAMPLE - len(fresh))) + fresh
        current = filter(None, (self._feed.book.get(ask.key) for ask in chosen))
        return [ask.packed for ask in current if (room := room - ask.size) >= 0]

    def _sort(self, title: str) -> Steps[None]:
        """One ask of each seller of this card: of those with a history, and of the fresh keys."""
        book, by_title = self._feed.book, defaultdict[str, list[Ask]](list)

        def place(ask: Ask) -> None:
            if ask.offer and is_on_sale(ask):
                by_title[card_title(ask.offer.gpu)].append(ask)

        if (steady_ms := self._clock.steady_ms()) >= self._sorted_until_ms:
            yield from for_each(book, place)
            self._by_title, self._voters, self._sorted_until_ms = by_title, {}, steady_ms + _SORT_EVERY_MS
        if title in self._by_title:
            is_fresh, voters = book.seniority().is_fresh, (list[Ask](), list[Ask]())
            found = yield from votes(self._by_title[title])
            yield from for_each(found, lambda vote: voters[is_fresh(vote.ask.seller)].append(vote.ask))
            self._voters[title] = voters
            del self._by_title[title]
