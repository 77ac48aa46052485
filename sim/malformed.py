"""Seeded malformed messages for every protocol that a node speaks: good ones, each damaged in some way."""

import struct
from collections.abc import Callable
from random import Random
from typing import Any

import msgpack
from libp2p.pubsub.pb import rpc_pb2

from gpumarket.lease.jobs.group import PACKET_PROTOCOL
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.links import LINK_PROTOCOL
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.market.ask import read_ask
from gpumarket.market.membership import MEMBERS_PROTOCOL
from gpumarket.market.refresh import shortened
from gpumarket.net.addresses import peer_id_of
from gpumarket.net.discovery.neighbours import PEERS_PROTOCOL
from gpumarket.net.nat.punch import PUNCH_PROTOCOL
from gpumarket.net.nat.reach import REACH_PROTOCOL
from gpumarket.net.network import short_topic_of, topic_of
from gpumarket.net.transport.circuits import HOP_PROTOCOL, STOP_PROTOCOL, pb
from gpumarket.net.transport.member_check import DOOR_PROTOCOL
from gpumarket.node.core.speed_test import SPEED_PROTOCOL
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL
from gpumarket.node.gossip.fetcher import FETCH_PROTOCOL
from gpumarket.node.gossip.sync import SYNC_PROTOCOL
from gpumarket.records.keys import Identity
from gpumarket.records.record import Record
from sim.damage import ODD, Damage
from sim.evidence import Json

GOSSIP_PROTOCOL = "/meshsub/1.1.0"
# Below the streams: bytes on a socket, frames on a secured connection, and the choice of a protocol.
SOCKET, YAMUX, NEGOTIATION = "socket", "yamux", "multistream"


class Malformed:
    """No address in them is one that could be dialled, and no port is in range."""

    def __init__(self, random: Random, market: str, lease: Json, papers: Json) -> None:
        self._random = random
        self._damage = Damage(random)
        self._market = market
        self._lease = lease
        self._papers = papers
        self._ask = read_ask(msgpack.packb(lease["record"]["ask"]))
        self.sender = Identity(bytes(32))
        self.makers: dict[str, Callable[[], bytes]] = {
            name: lambda good=good: self._damage.packed(random.choice(good()))  # type: ignore[misc]
            for name, good in self._requests().items()
        }
        peer = pb.PeerId(id=peer_id_of(lease["record"]["seller"]).to_bytes())
        self.makers |= {
            REACH_PROTOCOL: lambda: msgpack.packb({"port": random.choice(ODD)}),
            GOSSIP_PROTOCOL: self._gossip,
            HOP_PROTOCOL: lambda: self._damage.garbled(pb.HopMessage(type=1, peer=peer).SerializeToString()),
            STOP_PROTOCOL: lambda: self._damage.garbled(
                pb.StopMessage(type=0, peer=peer).SerializeToString()
            ),
            **dict.fromkeys(
                (SPEED_PROTOCOL, "/ipfs/ping/1.0.0", "/ipfs/id/1.0.0"),
                lambda: self._damage.garbled(b"e" * 32),
            ),
            NEGOTIATION: lambda: self._damage.garbled(b"\x13/multistream/1.0.0\n\x03ls\n"),
            SOCKET: lambda: (
                b"\x13/multistream/1.0.0\n" * random.randrange(2)
                + self._damage.garbled(b"\x07/noise\n\0 " + b"k" * 32)
            ),
            YAMUX: self._yamux,
        }

    def _requests(self) -> dict[str, Callable[[], list[Any]]]:
        lease, market, record = self._lease, self._market, self._lease["record"]
        named, entry = {"lease": lease["id"]}, {"addrs": ["/memory/0"], "relay": True}
        update = {
            **named,
            "op": "update",
            "signedMs": 1,
            "voucher": lease["voucher"],
            "end": lease["voucher"],
        }
        cursor = {"bucket": 255, "seller": record["seller"], "offerId": "x"}
        wants = {"buyer": record["buyer"], "cards": 1}
        return {
            LEASE_PROTOCOL: lambda: [
                update,
                {"op": "reserve", "record": self._resigned({**record, "buyer": self.sender.key})},
            ],
            JOB_PROTOCOL: lambda: [
                {**named, "op": op, "image": "x", "command": ["x"]} for op in ("submit", "cancel")
            ],
            STREAM_PROTOCOL: lambda: [{**named, "op": "get", "path": "/out", "offset": 0}],
            PACKET_PROTOCOL: lambda: [{**named, "job": 1, "rank": 0, "ownLease": lease["id"]}],
            LINK_PROTOCOL: lambda: [
                {**named, "op": op, "buyer": record["buyer"], "capBps": 10**6}
                for op in ("hold", "measure", "probe")
            ],
            SYNC_PROTOCOL: lambda: [
                {"market": market, "digest": bytes(2048), "after": cursor},
                {"market": market, "digest": bytes(2048), "short": True, "follow": "4090,nvidia"},
            ],
            FETCH_PROTOCOL: lambda: [{"market": market, "tags": self._ask.tag * 3}],
            CARRY_PROTOCOL: lambda: [[{"market": market, "offerId": "x", "like": "T4"}, *self._asks()]],
            PEERS_PROTOCOL: lambda: [{"market": market, **entry}],
            PUNCH_PROTOCOL: lambda: [{"go": True, "at": "/memory/0", **entry}],
            DOOR_PROTOCOL: lambda: [self._papers],
            MEMBERS_PROTOCOL: lambda: [
                {"op": "join", "code": "0" * 32},
                {"op": "cards", "seq": 1, "held": {record["buyer"]: 1}, "wants": wants},
            ],
        }

    def _asks(self) -> list[Any]:
        """Mostly none, since three bad ones get their sender cut off."""
        ask = {**self._lease["record"]["ask"], "seller": self.sender.key, "addrs": []}
        return [self._resigned(ask)] if self._random.random() < 0.05 else []

    def _resigned(self, record: Json) -> Any:
        """Damaged, and then signed if it can be, so that it gets past the check of its signature."""
        damaged = self._damage.changed({**record, "sigs": []})
        try:
            return Record.read(damaged).signed_by(self.sender).to_json()
        except Exception:
            return damaged

    def _short_list(self) -> bytes:
        """Mostly well formed, with a refresh of the daemon's own ask that has a byte changed."""
        random, refresh = self._random, bytearray(shortened(self._ask) or b"")
        refresh[random.choice([*range(12), *range(16, 20), *range(32, len(refresh))])] = random.randrange(256)
        good = [bytes(refresh), *self._asks()]
        return self._damage.packed(good) if random.random() < 0.03 else bytes(msgpack.packb(good))

    def _gossip(self) -> bytes:
        random, topic = (
            self._random,
            self._random.choice([topic_of(self._market), self._random.randbytes(8).hex()]),
        )
        ids = [random.randbytes(9).hex().encode() for _ in range(3)]
        rpc = rpc_pb2.RPC(
            subscriptions=[rpc_pb2.RPC.SubOpts(subscribe=random.random() < 0.5, topicid=topic)],
            control=rpc_pb2.ControlMessage(
                ihave=[rpc_pb2.ControlIHave(topicID=topic, messageIDs=ids)],
                iwant=[rpc_pb2.ControlIWant(messageIDs=ids)],
                graft=[rpc_pb2.ControlGraft(topicID=topic)] * random.randrange(2),
                prune=[rpc_pb2.ControlPrune(topicID=topic, backoff=random.getrandbits(64))]
                * random.randrange(2),
            ),
        )
        if random.random() < 0.5:
            follows = random.choice(["all", "none", "4090,T4", "nvidia", "x" * 64])
            if random.random() < 0.02:
                follows = str(random.choice(ODD))
            short = short_topic_of(self._market)
            rpc.subscriptions.add(subscribe=random.random() < 0.8, topicid=f"{short}/{follows}")
            rpc.publish.add(data=self._short_list(), topicIDs=[short])
        if random.random() < 0.1:
            rpc.publish.add(
                data=self._damage.packed(self._asks()), topicIDs=[topic], seqno=random.randbytes(8), key=b"?"
            )
        return (
            self._damage.garbled(rpc.SerializeToString())
            if random.random() < 0.05
            else rpc.SerializeToString()
        )

    def _yamux(self) -> bytes:
        random = self._random
        kind, body = random.choice([0, 0, 1, 1, 2, 4, 255]), random.randbytes(random.randrange(20))
        length = len(body) if kind == 0 else random.getrandbits(32)
        head = struct.pack(
            "!BBHII", random.randrange(2), kind, random.randrange(16), 10**6 + random.randrange(50), length
        )
        return head + body * (kind == 0)
