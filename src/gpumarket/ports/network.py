"""The network of one market. Peers are named by their keys."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import Enum
from typing import NamedTuple, Protocol

from gpumarket.market.interest import Interest

MAX_GOSSIP_BYTES = 65_536
MAX_FRAME_BYTES = 262_144


class Verdict(Enum):
    ACCEPT = "accept"  # Forward the message.
    IGNORE = "ignore"  # It holds no news, so let it rest.
    REJECT = "reject"  # Stop it, and count it against the peer that sent it.


Judge = Callable[[str, bytes], Verdict]
Handler = Callable[[str, bytes], Awaitable[bytes]]


class NoAnswer(Exception):
    """A request may or may not have arrived. Every request is safe to send again."""


class Stream(Protocol):
    """Frames of up to `MAX_FRAME_BYTES`, both ways. Each call raises `NoAnswer` once it is closed or broken."""

    async def send(self, data: bytes) -> None:
        """It waits for as long as the other end does not read."""

    async def receive(self) -> bytes: ...


StreamHandler = Callable[[str, Stream], Awaitable[None]]


class Link(NamedTuple):
    """How a connected peer is reached."""

    peer: str
    relay: str | None
    is_punched: bool


class Subscriber(NamedTuple):
    """A connected peer that takes short lists, and so is sent no other gossip."""

    interest: Interest
    is_in_mesh: bool


class Gate(Protocol):
    """Who belongs to a private market. Two nodes show each other their credentials when they meet."""

    def credentials(self) -> bytes: ...

    def examine(self, peer: str, credentials: bytes) -> None: ...

    def admits(self, peer: str) -> bool: ...


class Network(Protocol):
    def addrs(self) -> Sequence[str]:
        """Where others can dial this node."""

    def watch_addrs(self, on_change: Callable[[], None]) -> None: ...

    def guard(self, gate: Gate, open_protocols: Collection[str]) -> None:
        """Gossip, and serve any protocol but these, only with peers whom the gate admits."""

    def favour(self, is_known: Callable[[str], bool]) -> None:
        """When connections run short, these peers are served before strangers."""

    def strike(self, peer: str) -> None:
        """It has sent something provably bad, which counts as a rejected message does."""

    async def follow(self, is_wanted: bool) -> None:
        """Start or stop hearing gossip. A node that does not is in nobody's `peers`, but still has its own."""

    def peers(self) -> Sequence[str]:
        """The connected peers that follow all of this market."""

    def quiet_peers(self) -> Sequence[str]:
        """Those of this market that it has dialled, and that send it no gossip."""

    def is_remote(self, peer: str) -> bool:
        """Whether it is connected across the internet, and not on this machine or its LAN."""

    def link(self, peer: str) -> Link | None:
        """How a stream that is opened now would reach it, if it is connected."""

    def receive(self, judge: Judge, on_join: Callable[[str], None]) -> None:
        """Have each gossip message of others judged once, and hear of each peer that joins `peers`."""

    async def publish(self, data: bytes) -> None:
        """Gossip up to `MAX_GOSSIP_BYTES`, to all but `subscribers`. It waits while a peer's queue is full."""

    def subscribe_short(self, judge: Judge, interest: Interest) -> None:
        """Take short lists while following. None is forwarded, whatever the verdict.

        With a narrow interest it is in nobody's `peers`, unless all of its own take only whole asks."""

    def subscribers(self) -> Mapping[str, Subscriber]:
        """Empty unless this node takes short lists too. Each was announced to `on_join`."""

    def tell(self, peer: str, data: bytes) -> None:
        """Queue a short list of up to `MAX_GOSSIP_BYTES` for a subscriber. Outside of a judge, `make_room` next."""

    async def make_room(self) -> None:
        """Wait while a subscriber's queue is full."""

    def serve(self, protocol: str, handler: Handler) -> None:
        """Answer requests. The handler is given the caller's proven key."""

    async def request(
        self, peer: str, protocol: str, data: bytes, *, addrs: Sequence[str] = (), timeout_ms: int
    ) -> bytes:
        """One request and its answer, each up to `MAX_FRAME_BYTES`. Dials if it must, or raises `NoAnswer`."""

    def serve_streams(self, protocol: str, handler: StreamHandler, window_bytes: int | None = None) -> None:
        """The handler is given the caller's proven key. What it sent before it returns is still delivered.

        `window_bytes` is how far a caller may be ahead of it, where the usual would not fill a long link."""

    def open_stream(
        self, peer: str, protocol: str, *, addrs: Sequence[str] = (), window_bytes: int | None = None
    ) -> AbstractAsyncContextManager[Stream]:
        """Dials if it must, or raises `NoAnswer`. Leaving by an exception drops what is still on its way.

        `window_bytes` is how far the peer may be ahead of this end."""
