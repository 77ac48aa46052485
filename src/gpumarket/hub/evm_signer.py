"""Sends the vault's transactions, one at a time, and replaces one that is stuck."""

import logging
import time
from typing import Any, NamedTuple

from eth_account.signers.local import LocalAccount
from web3 import Web3
from web3.types import Wei
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer

from gpumarket.records.errors import CannotDo

log = logging.getLogger(__name__)

RECEIPT_WITHIN_S = 20
REPLACE_AFTER_S = 45
MOST_TIMES_THE_PRICE = 4  # That the chain's node suggests.


class Sent(NamedTuple):
    nonce: int
    gas_price: int
    at_s: float
    transaction: str | None = None  # None if the node refused it.


class VaultSigner(FacilitatorWeb3Signer):
    """It always takes the first account nonce that is not mined, so none is skipped, and none stays blocked."""

    def __init__(self, account: LocalAccount, rpc_url: str, web3: Web3) -> None:
        super().__init__(account.key.hex(), rpc_url, confirmation_timeout_seconds=RECEIPT_WITHIN_S)
        self._w3 = web3
        self.last: Sent | None = None

    def require_turn(self) -> None:
        last = self.last
        is_young = last and last.transaction and time.monotonic() - last.at_s < REPLACE_AFTER_S
        if last and is_young and last.nonce == self._w3.eth.get_transaction_count(self._account.address):
            raise CannotDo("chain_busy", f"a transaction of {self.address} has not been mined yet.")

    def write_contract(self, address: str, abi: Any, function_name: str, *args: Any, **_: Any) -> str:
        eth, sender = self._w3.eth, self._account.address
        nonce, price = eth.get_transaction_count(sender), int(eth.gas_price)
        if self.last and self.last.nonce == nonce:
            # Nodes want a tenth more. After a restart the old price is unknown, and is found by being refused.
            price = min(max(price, self.last.gas_price * 5 // 4 + 1), MOST_TIMES_THE_PRICE * price)
            log.warning("the vault's transaction %d is not mined, and is replaced at %d wei", nonce, price)
        call = eth.contract(Web3.to_checksum_address(address), abi=abi).functions[function_name](*args)
        draft = call.build_transaction(
            {"from": sender, "nonce": nonce, "gas": self._gas_limit, "gasPrice": Wei(price)}
        )
        self.last = Sent(nonce, price, time.monotonic())
        sent = eth.send_raw_transaction(self._account.sign_transaction(draft).raw_transaction).to_0x_hex()
        self.last = self.last._replace(transaction=sent)
        return sent
