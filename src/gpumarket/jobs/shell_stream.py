"""Carrying a shell in a job between its seller and its buyer."""

from contextlib import suppress
from functools import partial

import trio

from gpumarket.jobs.log import MAX_DATA_BYTES
from gpumarket.jobs.relay import BROKEN, together
from gpumarket.jobs.wire import Wire
from gpumarket.ports.machine import Shell
from gpumarket.records.fields import Fields


async def serve_shell(wire: Wire, shell: Shell) -> None:
    """The buyer sends data for its input, and `rows` and `columns`. It gets output, and at last `exitCode`."""

    async def feed() -> None:
        with feeding:
            while True:
                if isinstance(found := await wire.next(), Fields):
                    shell.resize(*read_terminal(found))
                else:
                    with suppress(*BROKEN):
                        await shell.write(found)

    async def pass_on(channel: int) -> None:
        with suppress(*BROKEN):  # A terminal ends with an error, and not with an end of file.
            while data := await shell.outputs[channel - 1].receive_some(MAX_DATA_BYTES):
                await wire.put(bytes([channel]) + data)

    async def report() -> None:
        await together(*(partial(pass_on, at + 1) for at in range(len(shell.outputs))))
        await wire.tell(exitCode=await shell.wait())
        feeding.cancel()

    feeding = trio.CancelScope()
    await together(feed, report)


def read_terminal(fields: Fields) -> tuple[int, int]:
    return fields.integer("rows", 0, 9999), fields.integer("columns", 0, 9999)
