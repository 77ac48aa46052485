"""Serves a simulated node's real API on a real socket."""

import math
import socket
from collections.abc import Mapping, Sequence

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpumarket.api.app import build_app
from gpumarket.ports.network import Link
from gpumarket.web.bodies import MAX_BODY_BYTES
from gpumarket.web.listening import url_of
from gpumarket.web.server import serve_app
from sim.hosts.machine import Machine


async def serve_api(machine: Machine, listener: socket.socket, token: str) -> None:
    """The client is in real time, so none of the server's timeouts may run on the market's clock."""
    app = build_app(machine.node, url_of(listener), None, token, FixedLinks())
    app.add_middleware(_after_the_body)
    await serve_app(app, listener, idle_s=math.inf)


def _after_the_body(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        arrived: list[Message] = []
        size = 0
        while scope["type"] == "http" and size <= MAX_BODY_BYTES:
            arrived.append(message := await receive())
            size += len(message.get("body", b""))
            if not message.get("more_body"):
                break

        async def replay() -> Message:
            return arrived.pop(0) if arrived else await receive()

        await app(scope, replay, send)

    return serve


class FixedLinks:
    """In the simulator every node reaches every other, with no relay."""

    def unreachable(self) -> Mapping[str, str]:
        return {}

    async def check_reach(self) -> Sequence[tuple[str, str, int, bool]]:
        return []

    def link(self, peer: str) -> Link | None:
        return Link(peer, None, False)

    def route(self) -> str:
        return "direct"

    def relays(self) -> Sequence[str]:
        return []

    def relaying(self) -> tuple[int, int, int] | None:
        return None

    def meeting_points(self, *, own_first: bool) -> list[str]:
        return []
