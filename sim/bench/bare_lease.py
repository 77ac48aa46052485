"""The floor of a lease: only its HTTP call, round trips, signatures and commits, between two bare libp2p hosts.

It takes a database's path, and as the buyer also the seller's address. It prints its own address or its URL.
"""

import os
import sqlite3
import sys
from typing import Any

import trio
from fastapi import FastAPI, Request, Response
from libp2p.custom_types import TProtocol
from libp2p.peer.peerinfo import info_from_p2p_addr
from multiaddr import Multiaddr

from gpumarket.records.keys import Identity, is_signed
from gpumarket.web.listening import bind, url_of
from gpumarket.web.server import serve_app
from sim.bench.bare_peer import LOOPBACK, bare_host

_PROTOCOL = TProtocol("/bench/lease/1")
_BUYER, _SELLER = Identity(bytes(32)), Identity(bytes(range(32)))
_LEASE_BYTES, _SIGNATURE_BYTES = 1500, 64


async def _sell(stream: Any, db: sqlite3.Connection) -> None:
    while True:
        proposal = await stream.read(_LEASE_BYTES + _SIGNATURE_BYTES)
        lease = proposal[:_LEASE_BYTES]
        assert is_signed(_BUYER.key, lease, proposal[_LEASE_BYTES:])
        signature = _SELLER.sign(lease)
        row = db.execute("INSERT INTO leases VALUES ('reserved', ?)", [proposal + signature]).lastrowid
        await stream.write(signature)
        assert await stream.read(5) == b"start"
        db.execute("UPDATE leases SET state = 'running' WHERE rowid = ?", [row])
        await stream.write(b"running")


async def _buy(stream: Any, db: sqlite3.Connection) -> None:
    async def rent(request: Request) -> Response:
        await request.body()
        lease = os.urandom(_LEASE_BYTES)
        await stream.write(proposal := lease + _BUYER.sign(lease))
        signature = await stream.read(_SIGNATURE_BYTES)
        assert is_signed(_SELLER.key, lease, signature)
        row = db.execute("INSERT INTO leases VALUES ('starting', ?)", [proposal + signature]).lastrowid
        await stream.write(b"start")
        assert await stream.read(7) == b"running"
        db.execute("UPDATE leases SET state = 'running' WHERE rowid = ?", [row])
        return Response(b'{"state":"running"}', media_type="application/json")

    app, listener = FastAPI(), await bind("127.0.0.1", 0)
    app.add_route("/v1/leases", rent, ["POST"])
    print(url_of(listener), flush=True)
    await serve_app(app, listener)


async def main(path: str, seller: str | None = None) -> None:
    db, host = sqlite3.connect(path, isolation_level=None), bare_host()
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE leases (state, record)"
    )
    async with host.run([LOOPBACK]):
        if seller:
            await host.connect(info := info_from_p2p_addr(Multiaddr(seller)))
            await _buy(await host.new_stream(info.peer_id, [_PROTOCOL]), db)
        host.set_stream_handler(_PROTOCOL, lambda stream: _sell(stream, db))
        print(host.get_addrs()[0], flush=True)
        await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
