"""How a seller begins and ends a stream about a lease, such as a proof or a test of a link."""

from collections.abc import Awaitable, Callable

import trio

from gpumarket.jobs.wire import Wire
from gpumarket.ports.network import Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields

MESSAGE_WITHIN_S = 5  # The other end has nothing to work out between two messages.


async def converse(stream: Stream, serve: Callable[[Wire, Fields], Awaitable[None]]) -> None:
    """Hands on the first message. A caller is told why it is refused, unless it was too slow."""
    wire = Wire(stream)
    try:
        with trio.fail_after(MESSAGE_WITHIN_S):
            first = await wire.hear()
        await serve(wire, first)
    except trio.TooSlowError:
        return
    except (BadInput, CannotDo) as error:
        with trio.move_on_after(MESSAGE_WITHIN_S):
            await wire.refuse(error)
