"""The baseline for `forward`: zeros over one stream between two plain py-libp2p hosts, with Noise and yamux.

With no argument it serves, and prints its address. With that address and a size it reads, and prints the seconds.
"""

import sys
import time
from typing import Any

import trio
from libp2p import new_host
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.peer.peerinfo import info_from_p2p_addr
from libp2p.security.noise import transport as noise
from multiaddr import Multiaddr

_PROTOCOL = TProtocol("/bench/zeros/1")
_CHUNK = bytes(2**18)


async def main(address: str = "", size: str = "") -> None:
    async def zeros(stream: Any) -> None:
        for _ in range(int(await stream.read(32)) // len(_CHUNK)):
            await stream.write(_CHUNK)

    keys = ed25519.create_new_key_pair()
    security = noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
    host = new_host(keys, sec_opt={noise.PROTOCOL_ID: security})
    async with host.run([] if address else [Multiaddr("/ip4/127.0.0.1/tcp/0")]):
        if not address:
            host.set_stream_handler(_PROTOCOL, zeros)
            print(host.get_addrs()[0], flush=True)
            await trio.sleep_forever()
        await host.connect(peer := info_from_p2p_addr(Multiaddr(address)))
        stream, left, began = await host.new_stream(peer.peer_id, [_PROTOCOL]), int(size), time.perf_counter()
        await stream.write(size.encode())
        while left:
            left -= len(await stream.read(2**20))
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
