"""multistream-select without its round trips.

libp2p waits for the other side's header, and then for its yes: twice for a connection, and once for each stream.
With one protocol to offer there is nothing to wait for. So the offer goes ahead of the first data, and the answer is
read later.
"""

from libp2p.io.abc import Reader, ReadWriteCloser
from libp2p.io.exceptions import IOException
from libp2p.io.utils import read_exactly
from libp2p.network.connection.raw_connection import RawConnection
from libp2p.protocol_muxer.multiselect import MULTISELECT_PROTOCOL_ID
from libp2p.utils.varint import encode_delim
from typing_extensions import override


class NotTaken(IOException):
    """The other side does not speak the protocol that was offered."""


def offer_of(protocol: str) -> bytes:
    """A side that takes it answers with the same bytes."""
    return encode_delim(MULTISELECT_PROTOCOL_ID.encode()) + encode_delim(protocol.encode())


async def require_taken(reader: Reader, protocol: str) -> None:
    """A no is shorter than a yes, so the first bytes are compared before the rest is waited for."""
    expected, first = offer_of(protocol), len(offer_of("na"))
    for part in (expected[:first], expected[first:]):
        if await read_exactly(reader, len(part)) != part:
            raise NotTaken(protocol)


class OfferingConnection(RawConnection):
    """The dialler's end, before it is secured."""

    def __init__(self, pipe: ReadWriteCloser, protocol: str) -> None:
        super().__init__(pipe, True)
        self._unsent = offer_of(protocol)
        self._unanswered: str | None = protocol

    @override
    async def write(self, data: bytes) -> None:
        offer, self._unsent = self._unsent, b""
        await super().write(offer + data)

    @override
    async def read(self, n: int | None = None) -> bytes:
        if protocol := self._unanswered:
            self._unanswered = None
            await require_taken(self, protocol)
        return await super().read(n)
