"""Which IPv4 packets may pass between two ranks. The sender's seller and the receiver's both ask."""

from collections.abc import Iterator

from gpumarket.records.errors import BadInput

ICMP, TCP, UDP = 1, 6, 17
HEADER_BYTES = 20

_PLAIN_IPV4 = 0x45  # With no options, which could name a route.
_ECHO, _UNREACHABLE = (0, 8), 3
_LEAST_BYTES = {ICMP: HEADER_BYTES + 8, TCP: HEADER_BYTES + 20, UDP: HEADER_BYTES + 8}


def packets_in(data: bytes, start: int = 0) -> Iterator[bytes]:
    """They follow one another, and each has its length in its header."""
    while start < len(data):
        end = start + int.from_bytes(data[start + 2 : start + 4])
        if not start + HEADER_BYTES <= end <= len(data):
            raise BadInput("a frame must hold whole IP packets.")
        yield data[start:end]
        start = end


def addresses_of(packet: bytes) -> bytes:
    """Its source, and then its destination."""
    return packet[12:20]


def flow_of(packet: bytes) -> bytes:
    """Its ports. Only the first fragment of a datagram has any, so all fragments are one flow."""
    return b"" if is_fragment(packet) else packet[20:24]


def is_fragment(packet: bytes) -> bool:
    return bool(packet[6] & 0x3F or packet[7])


def may_pass(packet: bytes, addresses: bytes) -> bool:
    """TCP, UDP, a ping or an ICMP "unreachable", from the first of these addresses to the second."""
    if addresses_of(packet) != addresses or packet[0] != _PLAIN_IPV4:
        return False
    if int.from_bytes(packet[2:4]) != len(packet) or (kind := packet[9]) not in _LEAST_BYTES:
        return False
    if is_fragment(packet):
        return kind == UDP
    if len(packet) < _LEAST_BYTES[kind]:
        return False
    if kind != ICMP or packet[20] in _ECHO:
        return True
    # An error quotes the packet that caused it. A rank must not forge one about a third rank's traffic.
    return packet[20] == _UNREACHABLE and addresses_of(packet[28:]) == addresses[4:] + addresses[:4]
