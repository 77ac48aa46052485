"""Malformed messages at a real daemon, while it serves an honest lease.

The daemon is a relay and a private market's operator, so that it speaks every protocol. The senders are members.
"""

import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from random import Random
from typing import Any

import trio
from libp2p.custom_types import TProtocol

from gpumarket.client.client import Client
from gpumarket.daemon.keyfiles import load_identity
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.market.invite import Invite
from gpumarket.market.membership import MEMBERS_PROTOCOL, Membership, Revocations
from gpumarket.net.addresses import read_peer
from gpumarket.net.libp2p_patches.frames import Frames
from gpumarket.net.network import Libp2pNetwork, Options, open_network
from gpumarket.net.transport.member_check import DOOR_PROTOCOL
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL
from gpumarket.node.gossip.fetcher import FETCH_PROTOCOL
from gpumarket.node.gossip.sync import SYNC_PROTOCOL
from gpumarket.ports.network import NoAnswer
from gpumarket.records.keys import Identity
from gpumarket.records.packing import pack
from sim.bench.nodes import MARKET, new_folder, process_of, start_node, until
from sim.evidence import Json
from sim.malformed import GOSSIP_PROTOCOL, NEGOTIATION, SOCKET, YAMUX, Malformed
from sim.market import offer

# Messages on one protocol from one key: more where a stream outlives a bad one, since those are quick to send.
_FEW, _MANY = 10, 100
_LASTING = (
    LEASE_PROTOCOL,
    JOB_PROTOCOL,
    SYNC_PROTOCOL,
    FETCH_PROTOCOL,
    CARRY_PROTOCOL,
    DOOR_PROTOCOL,
    MEMBERS_PROTOCOL,
    GOSSIP_PROTOCOL,
)
_FATAL = (GOSSIP_PROTOCOL, YAMUX)
_PARTS = 5


def measure_fuzz(messages: int, seed: int = 0) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        target = start_node(stack, folder / "target", [], relay=True, private=True)
        invite = Invite.from_text(target.invite({})["invite"])
        buyer = start_node(
            stack, folder / "buyer", [*invite.peers], operator=invite.operator, invite_code=invite.code
        )
        target.sell({"offers": offer(usd="3.6", cards=2), "voucher_every_ms": 500})
        until(lambda: buyer.search({}))
        lease_id = buyer.rent({})["id"]
        lease = until(lambda: found if (found := buyer.lease(lease_id))["voucher"] else None)
        began = time.monotonic()
        found = trio.run(
            _send_all, target, load_identity(folder / "target/node.key"), dict(lease), messages, seed
        )
        elapsed_ms, status = 1000 * (time.monotonic() - began), target.status()
        until(lambda: buyer.lease(lease_id)["billed_ms"] >= elapsed_ms)
        with closing(sqlite3.connect(folder / "target/node.db")) as db:
            (rows,) = db.execute("SELECT count(*) FROM leases").fetchone()
        return {
            **found,
            "seconds": round(elapsed_ms / 1000),
            "internal_errors": status["counts"].get("internal_errors", 0),
            "tracebacks": (folder / "target/node.log").read_text().count("Traceback"),
            "senders_cut_off": status["counts"].get("peers_banned", 0),
            "lease_rows": rows,
            "honest_lease": buyer.lease(lease_id)["state"],
        }


async def _send_all(target: Client, operator: Identity, lease: Json, messages: int, seed: int) -> Json:
    random, daemon, addrs = Random(seed), process_of(target), target.status()["addrs"]
    revocations = Revocations.write(operator, MARKET, [], 0, 0).record.to_json()
    papers: Json = {"membership": None, "revocations": revocations}
    malformed, sent = Malformed(random, MARKET, lease, papers), Counter[str]()
    sizes: list[tuple[int, int]] = []
    # Few enough that each comes back, as members would. A key that is cut off is replaced.
    keys = [Identity(random.randbytes(32)) for _ in range(50)]
    for _ in range(max(100, messages // 20)):
        # Most senders are cut off before their last protocol, so a short run may need a few more of them.
        if sent.total() >= messages and all(sent[protocol] for protocol in malformed.makers):
            break
        malformed.sender = sender = keys.pop(0)
        now_ms, before = time.time_ns() // 10**6, sent.total()
        papers["membership"] = Membership.write(
            operator, MARKET, sender.key, "x", None, now_ms
        ).record.to_json()
        async with open_network(sender, MARKET, Options(addrs), Counter()) as network:
            with suppress(NoAnswer), trio.move_on_after(20):
                await network.request(operator.key, DOOR_PROTOCOL, pack(papers), timeout_ms=10_000)
                # Those that may end the connection come last, and of them first the one that is behind.
                for group in (
                    [p for p in malformed.makers if p not in _FATAL],
                    *([p] for p in sorted(_FATAL, key=sent.__getitem__)),
                ):
                    async with trio.open_nursery() as nursery:
                        for protocol in group:
                            nursery.start_soon(_send, network, addrs[0], protocol, malformed, sent)
        keys.append(sender if sent.total() > before else Identity(random.randbytes(32)))
        if len(sizes) < _PARTS and sent.total() * _PARTS >= messages * (len(sizes) + 1):
            await trio.sleep(min(3, messages / 5000))
            sizes.append((round(daemon.memory_info().rss / 1e6), daemon.num_fds()))
    return {
        "messages": sent.total(),
        "protocols": len(sent),
        "fewest_on_one": min(sent[protocol] for protocol in malformed.makers),
        "mb_after_each_fifth": [size for size, _ in sizes],
        "descriptors_after_each_fifth": [count for _, count in sizes],
    }


async def _send(
    network: Libp2pNetwork, addr: str, protocol: str, malformed: Malformed, sent: Counter[str]
) -> None:
    """A stream is used again for as long as the daemon answers on it."""
    (endpoint, key), make = read_peer(addr), malformed.makers[protocol]
    frames: Any = None
    for _ in range(_MANY if protocol in _LASTING else _FEW):
        if (conn := network.host.swarm.best(key)) is None:
            return
        message = make()
        try:
            if protocol == SOCKET:
                async with await trio.open_tcp_stream(endpoint.host, endpoint.port) as socket:
                    await socket.send_all(message)
            elif protocol == YAMUX:
                await conn._write_frame(message)
            elif protocol == NEGOTIATION:
                await (stream := await network.host.swarm.new_stream(conn.peer_id)).write(message)
                await stream.close()
            else:
                frames = frames or Frames(
                    await network.host.new_stream(conn.peer_id, [TProtocol(protocol)]), 2**20
                )
                await frames.write(message)
        except Exception:  # It has hung up, so this one does not count.
            frames = None
            continue
        sent[protocol] += 1
        if frames and protocol != GOSSIP_PROTOCOL and not await _is_answered(frames, protocol):
            await frames.stream.reset()
            frames = None


async def _is_answered(frames: Frames, protocol: str) -> bool:
    is_ours = protocol.startswith("/gpumarket")
    with suppress(Exception), trio.move_on_after(2 if is_ours else 0.05):
        await frames.read()
        return is_ours and protocol != STREAM_PROTOCOL
    return False
