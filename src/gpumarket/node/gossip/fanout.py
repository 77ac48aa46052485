"""Passing news on to the peers that take short lists."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice

from attrs import define

from gpumarket.market.ask import Ask
from gpumarket.market.refresh import REFRESH_BYTES
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network, Subscriber
from gpumarket.records.packing import join_list, pack

MAX_ASKS_PER_MESSAGE = 256
MAX_REFRESHES_PER_MESSAGE = 512
GATHER_MS = 250  # The least time between two lists that hold only refreshes.

_HEADERS_BYTES = 6  # Of the list, and of its refreshes.


@define(eq=False, slots=False)
class News:
    """An ask that waits to be passed on."""

    ask: Ask
    replaced: Ask | None
    short: bytes | None  # If it is to go in that form.
    has_it: set[str]  # Peers that sent it.
    is_for_all: bool = False  # As the node's own asks are. Otherwise it goes along the mesh.
    is_for_narrow_peers_only: bool = False

    @cached_property
    def whole(self) -> bytes:
        return self.ask.packed


@define(eq=False, slots=False)
class Fanout:
    """Owns what waits for subscribers: at most one ask for each key. Each is sent only what it follows, and nothing
    that it has sent here itself."""

    _clock: Clock
    _network: Network

    def __attrs_post_init__(self) -> None:
        self._waiting: dict[Hashable, News] = {}
        self._sent_ms = float("-inf")
        self.due_ms = float("inf")

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: Hashable, news: News, may_wait_ms: int) -> None:
        if earlier := self._waiting.get(key):  # Then peers hold what that one replaced.
            news.replaced, news.short = earlier.replaced, earlier.short and news.short
        self._waiting[key] = news
        self.due_ms = min(self.due_ms, self._sent_ms + min(may_wait_ms, GATHER_MS))

    def note_holder(self, ask: Ask, peer: str) -> None:
        if (news := self._waiting.get(ask.key)) and news.ask.id == ask.id:
            news.has_it.add(peer)

    def send_some(self) -> None:
        """As much as fits in a few lists, so that no peer's queue overflows."""
        batch: list[News] = []
        room = 8 * MAX_GOSSIP_BYTES
        for key in [*islice(self._waiting, MAX_REFRESHES_PER_MESSAGE)]:
            batch.append(news := self._waiting.pop(key))
            if (room := room - (REFRESH_BYTES if news.short else news.ask.size)) < 0:
                break
        if not self._waiting:
            self._sent_ms, self.due_ms = self._clock.steady_ms(), float("inf")
        for peer, subscriber in self._network.subscribers().items():
            if wanted := _wanted_by(peer, subscriber, batch):
                for data in _lists(wanted):
                    self._network.tell(peer, data)


def _wanted_by(peer: str, subscriber: Subscriber, batch: list[News]) -> list[News]:
    interest, is_in_mesh = subscriber
    if not interest.is_narrow:
        return [
            news
            for news in batch
            if peer not in news.has_it
            and (is_in_mesh or news.is_for_all)
            and not news.is_for_narrow_peers_only
        ]
    # It must also hear what ends an ask that it holds, and whether another node sells under its key.
    return [
        news
        for news in batch
        if peer not in news.has_it
        and (interest.wants(news.ask) or news.ask.key[0] == peer or interest.wants(news.replaced))
    ]


def _lists(wanted: list[News]) -> Iterator[bytes]:
    refreshes = b"".join([news.short for news in wanted if news.short])
    asks: list[bytes] = []
    room = MAX_GOSSIP_BYTES - _HEADERS_BYTES - len(refreshes)
    for packed in [news.whole for news in wanted if not news.short]:
        if len(packed) > room or len(asks) == MAX_ASKS_PER_MESSAGE:
            yield join_list([pack(refreshes), *asks])
            refreshes, asks, room = b"", [], MAX_GOSSIP_BYTES - _HEADERS_BYTES
        asks.append(packed)
        room -= len(packed)
    yield join_list([pack(refreshes), *asks])
