"""Reading and writing a socket that carries many small pieces, such as a model's tokens.

trio's own calls cost each piece a turn of the scheduler, or a read that finds nothing.
"""

import os
from contextlib import suppress

import trio


async def send_soon(stream: trio.abc.SendStream, data: bytes) -> None:
    """It may return without yielding, so a caller's loop must yield elsewhere."""
    if isinstance(stream, trio.SocketStream):
        with suppress(OSError):  # It is full or broken, and trio deals with both.
            data = data[os.write(stream.socket.fileno(), data) :]
    if data:
        await stream.send_all(data)


async def receive_when_ready(stream: trio.abc.ReceiveStream, most: int) -> bytes:
    if isinstance(stream, trio.SocketStream) and stream.socket.fileno() >= 0:
        await trio.lowlevel.wait_readable(stream.socket.fileno())
        try:
            return os.read(stream.socket.fileno(), most)
        except BlockingIOError:
            pass
        except OSError as error:
            raise trio.BrokenResourceError from error
    return bytes(await stream.receive_some(most))
