"""msgpack, as every message between peers is encoded."""

from collections.abc import Sequence

import msgpack

from gpumarket.records.errors import BadInput

_MALFORMED = (ValueError, TypeError, OverflowError, msgpack.UnpackException)


def pack(value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return data


def unpack(data: bytes) -> object:
    try:
        return msgpack.unpackb(data)
    except _MALFORMED:
        raise BadInput("it is not valid msgpack.") from None


def join_list(items: Sequence[bytes]) -> bytes:
    """One list made of values that are packed already."""
    header: bytes = msgpack.Packer().pack_array_header(len(items))
    return header + b"".join(items)


def split_list(data: bytes, most: int) -> list[bytes]:
    """The items of a packed list, each still packed, so that its size is known before it is decoded."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(data) or 1)
    items = []
    try:
        unpacker.feed(data)
        length = unpacker.read_array_header()
        start = unpacker.tell()
        for _ in range(min(length, most)):
            unpacker.skip()
            items.append(data[start : (start := unpacker.tell())])
    except _MALFORMED:
        raise BadInput("it is not a msgpack list.") from None
    if length > most or start != len(data):
        raise BadInput(f"it must be one list of at most {most} items, with nothing after it.")
    return items
