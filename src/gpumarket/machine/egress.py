"""An HTTP proxy that leads only to the public internet. It resolves each name itself, and dials what it checked."""

import ipaddress
import socket
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

import h11
import psutil
import trio

from gpumarket.jobs.relay import BROKEN, splice
from gpumarket.records.errors import CannotDo

PORTS = (80, 443)  # Others would let a stranger send mail, or scan, from the seller's address.
MAX_CONNECTIONS = 128

_HEAD_WITHIN_S = 30
_DIAL_WITHIN_S = 10
_STATUS_OF_CODE = {"private": "403 Forbidden", "no_host": "502 Bad Gateway"}
_HOP_HEADERS = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive")
# These carry an IPv4 address inside, which a gateway would go on to.
_TRANSLATED = [
    ipaddress.ip_network(net)
    for net in ("64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "::ffff:0:0/96", "::/96")
]


def is_public(text: str) -> bool:
    """Not private, and not on any network that this machine is on: with IPv6, a home's LAN has public addresses."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if not address.is_global or address.is_multicast or any(address in net for net in _TRANSLATED):
        return False
    if isinstance(address, ipaddress.IPv6Address) and address.is_site_local:
        return False
    for own in (each for addresses in psutil.net_if_addrs().values() for each in addresses):
        if own.family in (socket.AF_INET, socket.AF_INET6):
            bits = int(ipaddress.ip_address(own.netmask)).bit_count() if own.netmask else 32
            bits = min(bits, 56) if own.family == socket.AF_INET6 else bits  # What a home is usually given.
            if address in ipaddress.ip_network((own.address.partition("%")[0], bits), strict=False):
                return False
    return True


async def public_addresses(host: str, port: int, allowed: Collection[str] = ()) -> list[str]:
    """`allowed` are hosts, as HOST:PORT, that may be anywhere."""
    try:
        found = [
            str(info[4][0]) for info in await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
    except (OSError, ValueError):
        raise CannotDo("no_host", f"{host} cannot be resolved.") from None
    if f"{host}:{port}" not in allowed and not all(map(is_public, found)):
        raise CannotDo("private", f"{host} is a private address, or one of the seller's own.")
    return found


async def serve_proxy(listener: socket.socket, allowed: Collection[str] = ()) -> None:
    """Until it is cancelled, which also closes the listener."""
    slots = trio.CapacityLimiter(MAX_CONNECTIONS)

    async def serve(client: trio.SocketStream) -> None:
        if slots.available_tokens:
            with suppress(*BROKEN, trio.TooSlowError):
                async with slots:
                    await _serve(client, allowed)

    await trio.serve_listeners(serve, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])


async def _serve(client: trio.SocketStream, allowed: Collection[str]) -> None:
    try:
        with trio.fail_after(_HEAD_WITHIN_S):
            request, rest = await _read_head(client)
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(("//" if is_tunnel else "") + request.target.decode())
        if not url.hostname or url.scheme != ("" if is_tunnel else "http"):
            raise CannotDo("bad_request", "this is a proxy: use CONNECT, or a whole http:// URL.")
        server = await _dial(url.hostname, url.port or 80, allowed)
    except (CannotDo, h11.RemoteProtocolError, ValueError) as error:
        status = _STATUS_OF_CODE.get(getattr(error, "code", ""), "400 Bad Request")
        await client.send_all(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\ngpumarket: {error}\n".encode())
        return
    async with server:
        if is_tunnel:
            await client.send_all(b"HTTP/1.1 200 Connected\r\n\r\n")
        else:
            # One request for each connection, since the next may be for another host.
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            headers = [
                b"%b: %b\r\n" % pair
                for pair in request.headers.raw_items()
                if pair[0].lower() not in _HOP_HEADERS
            ]
            start = b"%b %b HTTP/%b\r\n" % (request.method, path.encode(), request.http_version)
            rest = b"".join([start, *headers, b"Connection: close\r\n\r\n", rest])
        await server.send_all(rest)
        await splice(client, server)


async def _read_head(client: trio.SocketStream) -> tuple[h11.Request, bytes]:
    parser = h11.Connection(h11.SERVER)
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await client.receive_some(8192))
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    return event, parser.trailing_data[0]


async def _dial(host: str, port: int, allowed: Collection[str]) -> trio.SocketStream:
    if port not in PORTS and f"{host}:{port}" not in allowed:
        raise CannotDo("private", f"only the ports {PORTS[0]} and {PORTS[1]} can be reached.")
    for address in (await public_addresses(host, port, allowed))[:4]:
        with trio.move_on_after(_DIAL_WITHIN_S), suppress(OSError):
            return await trio.open_tcp_stream(address, port)
    raise CannotDo("no_host", f"{host} does not answer.")
