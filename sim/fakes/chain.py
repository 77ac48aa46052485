"""The chain port in memory: a token that carries out each authorization once, late, or never."""

import json
from collections.abc import Callable
from random import Random

from gpumarket.lease.hub.hub_record import Vault
from gpumarket.ports.chain import Block, Proof, Transfer
from gpumarket.records.errors import BadInput, CannotDo
from sim.fakes.clock import EPOCH_MS, SimClock, true_ms
from sim.fakes.fabric import Fabric

VAULT = Vault("eip155:31337", "0x" + "1" * 40, "0x" + "2" * 40)

_BLOCK_MS = 2000


def address_of(key: str) -> str:
    return "0x" + key[-40:]


def write_transfer(source: str, target: str, amount: int, nonce: str, valid_before_s: int) -> Transfer:
    fields = (source, target, amount, nonce, valid_before_s)
    return Transfer(*fields, json.dumps(fields))


class SimChain:
    vault = VAULT

    def __init__(self, fabric: Fabric, clock: SimClock, random: Random) -> None:
        self.is_down = False
        self.loss = 0.0  # The share of transactions that are never mined.
        self.on_send: Callable[[Transfer], bool] = lambda _: True  # Whether it leaves the hub.
        self.on_mined: Callable[[Transfer], None] = lambda _: None
        self.mined: dict[tuple[str, str], tuple[int, Transfer]] = {}
        self._fabric = fabric
        self._clock = clock
        self._random = random

    def demand(self, url: str, amount: int) -> str:
        return json.dumps([url, amount])

    def read(self, payment: str) -> Transfer:
        return write_transfer(*json.loads(payment))

    def authorise(self, target: str, amount: int, nonce: str, valid_before_s: int) -> Transfer:
        return write_transfer(VAULT.address, target, amount, nonce, valid_before_s)

    async def verify(self, transfer: Transfer) -> None:
        await self._call()
        if not self._would_work(transfer):
            raise BadInput("the token would refuse this payment.", "bad_payment")

    async def send(self, transfer: Transfer) -> str | None:
        await self._call()
        if self.on_send(transfer) and self._random.random() >= self.loss:
            self._fabric.at(true_ms() + int(self._random.random() ** 6 * 60_000) + 1, self.mine, transfer)
        await self._call()
        return None

    def mine(self, transfer: Transfer) -> None:
        if self._would_work(transfer):
            self.mined[transfer.source, transfer.nonce] = (true_ms() // _BLOCK_MS + 1, transfer)
            self.on_mined(transfer)

    async def confirmed(self) -> Block:
        await self._call()
        return Block(true_ms() // _BLOCK_MS, (EPOCH_MS + true_ms()) // 1000)

    async def outcome(
        self, transfer: Transfer, since: int, at: Block, sent: str | None = None
    ) -> Proof | bool:
        await self._call()
        block, used = self.mined.get((transfer.source, transfer.nonce), (0, None))
        if used and since < block <= at.number:
            return (used == transfer or used.source == VAULT.address) and Proof(block, transfer.nonce)
        return at.at_s < transfer.valid_before_s

    async def balance(self, at: Block) -> int:
        await self._call()
        return self.held(at.number)

    def held(self, at: float = float("inf")) -> int:
        signs = {VAULT.address: 1}
        mined = (transfer for block, transfer in self.mined.values() if block <= at)
        return sum(t.amount * (signs.get(t.target, 0) - signs.get(t.source, 0)) for t in mined)

    def _would_work(self, transfer: Transfer) -> bool:
        is_funded = transfer.source != VAULT.address or self.held() >= transfer.amount
        is_timely = (EPOCH_MS + true_ms()) // 1000 < transfer.valid_before_s
        return is_funded and is_timely and (transfer.source, transfer.nonce) not in self.mined

    async def _call(self) -> None:
        await self._clock.sleep(self._random.randrange(100))
        if self.is_down:
            raise CannotDo("chain_unreachable", "the simulated chain does not answer.")
