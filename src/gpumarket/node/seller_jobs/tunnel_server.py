"""The seller's end of a tunnel. It also says twice a second that it is there, and at once that the lease has ended."""

from contextlib import closing, suppress

import trio

from gpumarket.jobs.relay import together
from gpumarket.jobs.tunnel import MAX_CHANNELS, Channel, Tunnel, carry
from gpumarket.jobs.wire import Wire
from gpumarket.node.seller_jobs.hosted_job import HostedJob
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.machine import Sandbox
from gpumarket.records.errors import CannotDo

BEAT_MS = 500
MAX_TUNNELS_PER_JOB = 3  # An endpoint's, that of `forward`, and one that has yet to be noticed as dead.


async def serve_tunnel(
    wire: Wire, hosted: HostedJob, sandbox: Sandbox, clock: Clock, *, drains: bool
) -> None:
    async def serve(channel: Channel, port: int) -> None:
        try:
            with closing(channel), suppress(CannotDo):
                async with await sandbox.connect(hosted.lease.id, port) as connection:
                    channel.accept()
                    await carry(channel, connection)
        finally:
            places.release()

    def on_open(channel: Channel, port: int) -> None:
        if places.value and 0 < port < 2**16:
            places.acquire_nowait()
            to_serve.send_nowait((channel, port))
        else:
            channel.close()

    async def serve_all() -> None:
        async with trio.open_nursery() as nursery:
            async for channel, port in opened:
                nursery.start_soon(serve, channel, port)

    async def beat() -> None:
        while True:
            tunnel.tell(ending=hosted.ending)
            await alarm.sleep(BEAT_MS)

    # A place is held until its socket is closed, which may be later than its channel. Hence the slack.
    places = trio.Semaphore(MAX_CHANNELS + 64)
    alarm, tunnel = Alarm(clock), Tunnel(wire, lambda _: None, on_open)
    to_serve, opened = trio.open_memory_channel[tuple[Channel, int]](float("inf"))
    for oldest in [*hosted.tunnels][: 1 - MAX_TUNNELS_PER_JOB]:
        oldest.cancel()
    with trio.CancelScope() as scope, hosted.tunnelled(scope, alarm, drains=drains):
        await together(tunnel.run, serve_all, beat)
