"""Carrying a job's log from its seller to its buyer."""

from collections.abc import Callable

from gpumarket.jobs.log import MAX_DATA_BYTES, STDERR, STDOUT, Chunk, Log
from gpumarket.jobs.wire import Wire, read_bytes
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields

_MAX_CHUNKS = 2000  # In one message.
_QUIET_LOG_MS = 500


async def send_log(wire: Wire, log: Log, offset: int, is_over: Callable[[], bool], clock: Clock) -> None:
    pause_ms, quiet_ms = 10, 0
    while True:
        was_over, chunks = is_over(), log.read(offset)[:_MAX_CHUNKS]
        if chunks:
            await wire.tell(chunks=[chunk._asdict() for chunk in chunks])
            offset, pause_ms = chunks[-1].end, 10
        elif was_over:
            await wire.tell(over=True)
            return
        else:
            await clock.sleep(pause_ms := min(pause_ms * 3 // 2, _QUIET_LOG_MS))
            if (quiet_ms := quiet_ms + pause_ms) > 5000:  # Only a write shows that the reader has gone.
                await wire.tell()
                quiet_ms = 0


async def copy_log(wire: Wire, log: Log, offset: int) -> None:
    """Until the job's output has ended."""
    while not (message := await wire.hear()).flag("over"):
        for fields in map(Fields, message.items("chunks", _MAX_CHUNKS)):
            chunk = Chunk(
                fields.integer("offset", offset),
                fields.integer("channel", STDOUT, STDERR),
                read_bytes(fields, "data"),
            )
            if len(chunk.data) > MAX_DATA_BYTES:
                raise BadInput("a piece of the log is too long.")
            log.append(chunk)
            offset = chunk.end
