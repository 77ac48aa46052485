"""What travels in a job's stream: a frame is one byte that says what it is, and then that."""

from collections.abc import Mapping

from gpumarket.ports.network import Stream
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack

CHUNK_BYTES = 245_760

_MESSAGE, _DATA = b"m", b"d"


class Wire:
    """A message with `refused` ends any exchange, and is raised as `CannotDo` at the other end."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    async def tell(self, **message: object) -> None:
        await self.stream.send(_MESSAGE + pack(message))

    async def refuse(self, error: BadInput | CannotDo) -> None:
        await self.tell(**refusal_of(error))

    async def put(self, data: bytes | bytearray) -> None:
        await self.stream.send(_DATA + data)

    async def next(self) -> Fields | bytes:
        frame = await self.stream.receive()
        return frame[1:] if frame[:1] == _DATA else read_message(frame[1:])

    async def hear(self) -> Fields:
        if not isinstance(found := await self.next(), Fields):
            raise BadInput("the other side sent data where a message belongs.")
        return found

    async def take(self) -> bytes:
        if isinstance(found := await self.next(), Fields):
            raise BadInput("the other side sent a message where data belongs.")
        return found


def refusal_of(error: BadInput | CannotDo) -> Mapping[str, str]:
    return {"refused": str(error.code), "detail": printable(str(error))[:1000]}


def read_message(data: bytes) -> Fields:
    fields = Fields(unpack(data))
    if "refused" in fields:
        raise CannotDo(printable(fields.text("refused", 32)), printable(fields.text("detail", 1000)))
    return fields


def read_bytes(fields: Fields, key: str) -> bytes:
    value = fields.raw.get(key)
    if not isinstance(value, bytes):
        fields.refuse(key, "bytes")
    return value
