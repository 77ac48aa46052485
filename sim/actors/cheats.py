"""Dishonest peers. Each is a real node whose words are changed on their way out."""

import json
from collections import deque
from contextlib import suppress
from itertools import chain
from random import Random
from typing import Any

from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.market.ask import write_ask
from gpumarket.market.book import MAX_OFFERS_PER_SELLER
from gpumarket.market.offers.pricing import Size
from gpumarket.node.gossip.fetcher import FETCH_PROTOCOL
from gpumarket.node.gossip.sync import SYNC_PROTOCOL
from gpumarket.ports.hub import Call
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd, read_usd
from gpumarket.records.packing import join_list, pack, unpack
from gpumarket.records.record import Record
from gpumarket.store.pages import Listing
from sim.evidence import Json
from sim.hosts.conduct import Honest
from sim.hosts.machine import Machine


class Cheat(Honest):
    """It stops when the run's faults do, so that the market can be seen to recover."""

    machine: Machine

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        machine.evidence.dishonest.add(machine.key)
        self.cheating = True
        self._random = machine.random

    async def misbehave(self) -> None:
        while self.cheating:
            await self.machine.clock.sleep(self._random.uniform(1000, 15_000))
            if self.cheating and self.machine.is_up:
                with suppress(NoAnswer):
                    await self.act()

    async def act(self) -> None:
        pass

    def twist_request(self, said: Json) -> None:
        pass

    def twist_answer(self, said: Json) -> None:
        pass

    def request(self, peer: str, protocol: str, data: bytes) -> bytes:
        return self._twisted(protocol, data, self.twist_request)

    def answer(self, protocol: str, request: bytes, data: bytes) -> bytes:
        return self._twisted(protocol, data, self.twist_answer)

    def _twisted(self, protocol: str, data: bytes, twist: Any) -> bytes:
        if protocol != LEASE_PROTOCOL or not self.cheating:
            return data
        twist(said := unpack(data))
        return pack(said)

    def _signed(self, record: Json, **changes: object) -> Json:
        return Record.read({**record, **changes, "sigs": []}).signed_by(self.machine.identity).to_json()

    def _gossip_to_all(self, data: bytes) -> None:
        self.machine.network.whisper(data, self.machine.network.peers())

    def _tell_all(self, data: bytes) -> None:
        for peer in self.machine.network.subscribers():
            self.machine.network.tell(peer, data)

    async def _send(self, peer: str, protocol: str, data: bytes) -> None:
        await self.machine.network.request(peer, protocol, data, addrs=[f"/memory/{peer}"], timeout_ms=2000)


class Replayer(Cheat):
    """Sends again what it once heard or said."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._gossip: deque[bytes] = deque(maxlen=500)
        self._short: deque[bytes] = deque(maxlen=500)
        self._requests: deque[tuple[str, str, bytes]] = deque(maxlen=100)

    def heard(self, data: bytes) -> None:
        self._gossip.append(data)

    def heard_short(self, data: bytes) -> None:
        self._short.append(data)

    def request(self, peer: str, protocol: str, data: bytes) -> bytes:
        self._requests.append((peer, protocol, data))
        return data

    async def act(self) -> None:
        for data in self._random.sample(self._gossip, min(20, len(self._gossip))):
            self._gossip_to_all(data)
        for data in self._random.sample(self._short, min(20, len(self._short))):
            self._tell_all(data)
        for request in self._random.sample(self._requests, min(3, len(self._requests))):
            await self._send(*request)


class Equivocator(Cheat):
    """Signs two asks with one seq, and shows each to half of its peers."""

    async def act(self) -> None:
        node, peers = self.machine.node, self.machine.network.peers()
        for offer in node.listings.listed():
            if ask := node.listings.current_ask(offer.id):
                for half in (0, 1):
                    twin = self._signed(ask.record.to_json(), seq=ask.seq + 1, free=Size(half).to_json())
                    self.machine.network.whisper(pack([twin]), peers[half::2])


class Understater(Cheat):
    """Signs vouchers that are worth less than their time, or cover less than was served."""

    def twist_request(self, said: Json) -> None:
        if voucher := said.get("voucher"):
            rate = read_usd(self._evidence.records[said["lease"]]["usdPerHour"])
            half_ms = voucher["ms"] // 2
            total_ms = self._random.choice([voucher["ms"], half_ms])
            said["voucher"] = self._signed(voucher, ms=total_ms, usd=format_usd(half_ms * rate // 3_600_000))


class Freeloader(Cheat):
    """Keeps its leases alive, and never pays or lets go."""

    def twist_request(self, said: Json) -> None:
        said.pop("voucher", None)
        said.pop("end", None)


class Idler(Cheat):
    """Accepts leases, and never serves them."""

    def twist_answer(self, said: Json) -> None:
        if said.get("state") == "running":
            said |= {"servedMs": 0, "state": "running" if self.machine.key[-1] < "8" else "starting"}


class Overstater(Cheat):
    """Claims more time than has passed."""

    def twist_answer(self, said: Json) -> None:
        if "servedMs" in said:
            said["servedMs"] = said["servedMs"] * 3 + 60_000
        if "end" in said:
            said["end"] = self._signed(said["end"], ms=said["servedMs"])


class Embezzler(Cheat):
    """Shows the hub vouchers and leases that it has changed, signed itself, or shown before."""

    async def act(self) -> None:
        hub, random = self.machine.hub, self._random
        for lease in chain(*self.machine.store.leases.pages(Listing(limit=3))):
            if hub and lease.voucher:
                voucher, more_ms = lease.voucher.record.to_json(), lease.signed_ms + 60_000
                more = {"ms": more_ms, "usd": format_usd(lease.agreement.value(more_ms))}
                claims = [voucher, voucher, {**voucher, **more}, self._signed(voucher, **more)]
                claims += [
                    mutated(lease.voucher.record.to_json(), random),
                    {"voucher": voucher, "servedMs": more_ms},
                ]
                record = lease.agreement.record.to_json()
                leases = (record, self._signed(record, nonce=random.randbytes(8).hex()))
                for call, argument in ((Call.REDEEM, claims), (Call.HOLD, random.choice(leases))):
                    with suppress(CannotDo):
                        await hub.call(call, json.loads(json.dumps(argument, default=repr)), 2000)


class Vandal(Cheat):
    """Sends damaged messages on every protocol, and more offers than a seller may have."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._samples: deque[bytes] = deque([b"\x90"], maxlen=50)
        self._flooded = False
        machine.evidence.flooders.add(machine.key)

    def heard(self, data: bytes) -> None:
        self._samples.append(data)

    heard_short = heard

    def request(self, peer: str, protocol: str, data: bytes) -> bytes:
        if self.cheating and self._random.random() < 0.5:
            return self._damaged(data)
        self._samples.append(data)
        return data

    def answer(self, protocol: str, request: bytes, data: bytes) -> bytes:
        return self.request("", protocol, data)

    async def act(self) -> None:
        if not self._flooded:
            self._flooded = True
            for first in range(0, MAX_OFFERS_PER_SELLER + 50, 51):
                self._gossip_to_all(join_list([self._empty_ask(n) for n in range(first, first + 51)]))
        elif self._random.random() < 0.2:
            send = self._random.choice([self._gossip_to_all, self._tell_all])
            send(self._damaged(self._random.choice(self._samples)))
        for protocol in (LEASE_PROTOCOL, SYNC_PROTOCOL, FETCH_PROTOCOL):
            victim = self._random.choice(list(self._evidence.names))
            await self._send(victim, protocol, self._damaged(self._random.choice(self._samples)))

    def _empty_ask(self, number: int) -> bytes:
        now_ms = self.machine.clock.now_ms()
        return write_ask(
            self.machine.identity,
            market=self.machine.node.context.market,
            offer_text=f'{{"id":"junk-{number}"}}',
            free=Size(0),
            seq=now_ms,
            now_ms=now_ms,
            expires_ms=now_ms + 30_000,
            addrs=self.machine.network.addrs(),
        ).packed

    def _damaged(self, data: bytes) -> bytes:
        random = self._random
        with suppress(ValueError):
            if random.random() < 0.7:
                return pack(mutated(unpack(data), random))
        at = random.randrange(len(data) + 1)
        return data[:at] + random.randbytes(1) + data[at + random.choice([1, len(data)]) :]


def mutated(value: object, random: Random) -> Any:
    """The same message with one value, at any depth, replaced by one of another kind."""
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated(value[key], random)
        return value
    return random.choice([None, -1, 2**63, 1.5, "", "x" * 300, b"\x00", [], {}, [[]], True])


AS_BUYERS = (Replayer, Understater, Freeloader, Vandal)
AS_SELLERS = (Replayer, Equivocator, Idler, Overstater, Embezzler, Vandal)
