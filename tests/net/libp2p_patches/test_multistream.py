"""Round trips, counted by a relay that passes on each side's bytes only once that side has fallen silent."""

import pytest
import trio
import trio.testing

from gpumarket.net.addresses import read_peer
from gpumarket.net.libp2p_patches import gossip
from gpumarket.net.libp2p_patches.multistream import NotTaken, offer_of, require_taken
from tests.support.hosts import start_host


class Turns:
    def __init__(self, port):
        self.count, self._port = 0, port

    async def relay(self, near):
        async with await trio.open_tcp_stream("127.0.0.1", self._port) as far:
            while True:
                if await self._pass_on(near, far):
                    self.count += 1
                await self._pass_on(far, near)

    async def _pass_on(self, source, target):
        await trio.testing.wait_all_tasks_blocked(0.01)
        if has_spoken := source.socket.is_readable():
            await target.send_all(await source.receive_some())
        return has_spoken


async def test_a_first_request_takes_two_round_trips_and_one_on_a_new_stream_takes_one(nursery, monkeypatch):
    async def echo(_, data):
        return data

    monkeypatch.setattr(gossip, "HEAD_START_S", 3600)
    server, caller = await start_host(nursery), await start_host(nursery)
    for host in (server, caller):
        monkeypatch.setattr(type(host.network.neighbours), "tend", lambda *_, **__: None)
    turns = Turns(read_peer(server.network.addrs()[0])[0].port)
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    addr = f"/ip4/127.0.0.1/tcp/{listener.socket.getsockname()[1]}/p2p/{server.network.host.get_id()}"
    async with trio.open_nursery() as relay:
        relay.start_soon(trio.serve_listeners, turns.relay, [listener])
        counts = []
        for protocol in ("/test/one", "/test/other"):
            server.network.serve(protocol, echo)
            turns.count = 0
            assert await caller.network.request(server.key, protocol, b"hi", addrs=[addr], timeout_ms=60_000)
            counts.append(turns.count)
        relay.cancel_scope.cancel()
    assert counts == [2, 1]


async def test_a_no_is_understood_without_waiting_for_more():
    class Refuser:
        unread = offer_of("na")

        async def read(self, n):
            assert self.unread, "a real one would wait here"
            data, self.unread = self.unread[:n], self.unread[n:]
            return data

    with pytest.raises(NotTaken):
        await require_taken(Refuser(), "/noise")
