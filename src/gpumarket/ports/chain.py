"""The chain on which a USDC hub's money moves, always as an EIP-3009 authorization."""

from typing import NamedTuple, Protocol

from gpumarket.lease.hub.hub_record import Vault
from gpumarket.records.errors import CannotDo


class Transfer(NamedTuple):
    """A signed order to the token. It is carried out at most once, however often and by whom it is sent."""

    source: str
    target: str
    amount: int
    nonce: str
    valid_before_s: int
    payment: str  # The whole of it, as x402 puts it in a header.


class Block(NamedTuple):
    number: int
    at_s: int


class Proof(NamedTuple):
    block: int
    # Empty if the token shows that it was carried out, but the chain's node has no log of it.
    transaction: str


class Undecided(CannotDo):
    """A deposit's nonce is spent, and nothing shows on what."""


class Chain(Protocol):
    """Each call raises `CannotDo` if the chain does not answer."""

    vault: Vault

    def demand(self, url: str, amount: int) -> str:
        """The PAYMENT-REQUIRED header that asks for this amount: x402's JSON, in base64."""

    def read(self, payment: str) -> Transfer:
        """Raises `BadInput` unless it has the shape of an authorization of this token on this network."""

    def authorise(self, target: str, amount: int, nonce: str, valid_before_s: int) -> Transfer:
        """Signs a transfer out of the vault, and sends nothing."""

    async def verify(self, transfer: Transfer) -> None:
        """Raises `BadInput` unless the token would carry it out now."""

    async def send(self, transfer: Transfer) -> str | None:
        """Tries to have it carried out, and names the transaction. Only `outcome` says whether it was."""

    async def confirmed(self) -> Block:
        """The latest block that is deep enough to believe."""

    async def outcome(
        self, transfer: Transfer, since: int, at: Block, sent: str | None = None
    ) -> Proof | bool:
        """Its proof if it was carried out between the two blocks. Otherwise, whether it still may be."""

    async def balance(self, at: Block) -> int:
        """What the vault holds."""
