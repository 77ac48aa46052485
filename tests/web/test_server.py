"""Connections to the HTTP server, and a node's connection to its hub."""

import time

import pytest
import trio
import trio.testing
from fastapi import FastAPI, Request

from gpumarket.lease.hub.hub_record import Kind
from gpumarket.node.core.hub_watch import LOOK_EVERY_MS
from gpumarket.ports.hub import KEPT_OPEN_S, Call
from gpumarket.settlement.hub import HttpHubLine
from gpumarket.web.listening import bind, url_of
from gpumarket.web.server import serve_app
from tests.support.hosts import until


class Server:
    """It takes two connections, and keeps them as a hub does."""

    async def start(self, nursery):
        app, self.stuck, self.listener = FastAPI(), [], await bind("127.0.0.1", 0)

        @app.get("/stuck")
        async def stuck():
            self.stuck.append(1)
            await trio.sleep_forever()

        @app.get("/{path:path}")
        async def port(request: Request):
            return request.client.port

        self.url, self._address = url_of(self.listener), self.listener.getsockname()
        nursery.start_soon(serve_app, app, self.listener, None, 2, KEPT_OPEN_S)
        return self

    async def connect(self):
        return await trio.open_tcp_stream(*self._address)


@pytest.fixture
async def server(nursery):
    return await Server().start(nursery)


async def send(stream, path="/"):
    await stream.send_all(f"GET {path} HTTP/1.1\r\nhost: hub\r\n\r\n".encode())


async def is_answered(stream):
    heard = b""
    try:
        await send(stream)
        while not heard.partition(b"\r\n\r\n")[2] and (chunk := await stream.receive_some()):
            heard += chunk
    except trio.BrokenResourceError:
        return False
    return heard.startswith(b"HTTP/1.1 200")


async def test_the_connection_that_has_been_idle_longest_makes_room(server):
    async with await server.connect() as regular, await server.connect() as silent:
        assert await is_answered(regular)
        async with await server.connect() as newcomer:
            assert [await is_answered(each) for each in (newcomer, regular, silent)] == [True, True, False]


async def test_no_request_that_is_under_way_makes_room(server):
    async with await server.connect() as one, await server.connect() as other:
        for each in (one, other):
            await send(each, "/stuck")
        await until(lambda: len(server.stuck) == 2)
        async with await server.connect() as newcomer:
            assert not await is_answered(newcomer)


async def test_nothing_is_kept_of_a_caller_that_has_hung_up(server):
    await trio.testing.wait_all_tasks_blocked()
    before = trio.lowlevel.current_statistics().tasks_living
    for _ in range(5):
        async with await server.connect() as stream:
            assert await is_answered(stream)
    await until(lambda: trio.lowlevel.current_statistics().tasks_living == before)


async def test_a_nodes_connection_to_its_hub_outlasts_the_time_between_two_looks(server, monkeypatch):
    line = HttpHubLine(server.url, "", Kind.CREDIT)
    port = await line.call(Call.RECORD, None, 60_000)
    now_s = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now_s() + LOOK_EVERY_MS / 1000 + 10)
    assert await line.call(Call.RECORD, None, 60_000) == port
    await line.aclose()
