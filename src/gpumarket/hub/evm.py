"""The chain port on an EVM chain: the official x402 package moves tokens, and web3 looks at what happened.

Both block, so each call runs in a thread. Importing this needs the `usdc` extra.
"""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import requests
import trio
from eth_account.signers.local import LocalAccount
from eth_typing import HexStr
from web3 import Web3
from web3.exceptions import BadFunctionCallOutput, ContractLogicError, TransactionNotFound, Web3RPCError
from x402.http import utils as headers
from x402.mechanisms.evm.eip712 import build_typed_data_for_signing
from x402.mechanisms.evm.exact.facilitator import ExactEvmScheme, ExactEvmSchemeConfig
from x402.mechanisms.evm.types import ExactEIP3009Authorization, ExactEIP3009Payload
from x402.schemas import PaymentPayload, PaymentRequired, PaymentRequirements, ResourceInfo

from gpumarket.hub.evm_rpc import Logs, connect
from gpumarket.hub.evm_signer import VaultSigner
from gpumarket.lease.hub.hub_record import Vault
from gpumarket.lease.hub.payout import read_address
from gpumarket.ports.chain import Block, Proof, Transfer, Undecided
from gpumarket.records.errors import BadInput, CannotDo

T = TypeVar("T")

logging.getLogger("x402").setLevel(logging.CRITICAL)  # It logs every stranger's slip, and the RPC URL.

_PAY_WITHIN_S = 600
_MOST_QUESTIONS = 50  # For a log that moves no money, such as a payout's when its nonce has decided.
_LOOK_AGAIN_S = 60
_USED = Web3.keccak(text="AuthorizationUsed(address,bytes32)")
_CANCELED = Web3.keccak(text="AuthorizationCanceled(address,bytes32)")
_MOVED = Web3.keccak(text="Transfer(address,address,uint256)")
_VIEWS = {
    "name": ([], "string"),
    "version": ([], "string"),
    "decimals": ([], "uint8"),
    "balanceOf": (["address"], "uint256"),
    "authorizationState": (["address", "bytes32"], "bool"),
}
_ABI = [
    {
        "type": "function",
        "name": name,
        "stateMutability": "view",
        "inputs": [{"name": "", "type": kind} for kind in takes],
        "outputs": [{"name": "", "type": gives}],
    }
    for name, (takes, gives) in _VIEWS.items()
]


class Erc20(NamedTuple):
    """All that a hub must know to start while its chain does not answer."""

    network: str
    address: str
    name: str
    version: str


async def look_up_token(rpc_url: str, address: str) -> Erc20:
    def look() -> Erc20:
        web3 = connect(rpc_url)
        network, views = f"eip155:{web3.eth.chain_id}", _views(web3, address)
        try:
            views.authorizationState(Web3.to_checksum_address(address), bytes(32)).call()
            token = Erc20(network, address, views.name().call(), views.version().call())
            decimals = views.decimals().call()
        except (BadFunctionCallOutput, ContractLogicError):
            raise BadInput(f"--token: there is no EIP-3009 token at {address} on {network}.") from None
        if decimals != 6:
            raise BadInput(f"--token: it has {decimals} decimals, but USDC has 6.")
        return token

    return await _ask(look)


class EvmChain:
    def __init__(self, rpc_url: str, token: Erc20, account: LocalAccount, confirmations: int) -> None:
        self.vault = Vault(token.network, token.address, account.address.lower())
        self._token = token
        self._account = account
        self._confirmations = confirmations
        self._chain_id = int(token.network.partition(":")[2])
        self._web3 = connect(rpc_url)
        self._logs = Logs(self._web3)
        self._signer = VaultSigner(account, rpc_url, self._web3)
        # For each open transfer: the last block at which it was seen unused, and when to search for it again.
        self._unused_at: dict[tuple[str, str], int] = {}
        self._rest_until_s: dict[tuple[str, str], float] = {}
        self._views = _views(self._web3, token.address)

    def demand(self, url: str, amount: int) -> str:
        accepts = [self._terms(self.vault.address, amount)]
        return headers.encode_payment_required_header(
            PaymentRequired(resource=ResourceInfo(url=url), accepts=accepts)
        )

    def read(self, payment: str) -> Transfer:
        try:
            sent = headers.decode_payment_signature_header(payment)
            if not isinstance(sent, PaymentPayload) or sent.accepted.network != self.vault.network:
                raise ValueError
            signed = ExactEIP3009Payload.from_dict(sent.payload)
            order = signed.authorization
            numbers = (order.value, order.valid_after, order.valid_before)
            if not all(re.fullmatch("[0-9]{1,15}", str(number)) for number in numbers):
                raise ValueError
            if not re.fullmatch("0x[0-9a-fA-F]{64} 0x([0-9a-fA-F]{2})+", f"{order.nonce} {signed.signature}"):
                raise ValueError
            return self._transfer(signed)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise BadInput(
                f"the payment must be x402 version 2: an EIP-3009 authorization on {self.vault.network}.",
                "bad_payment",
            ) from None

    def authorise(self, target: str, amount: int, nonce: str, valid_before_s: int) -> Transfer:
        to, token = Web3.to_checksum_address(target), self._token
        order = ExactEIP3009Authorization(
            self._account.address, to, str(amount), "0", str(valid_before_s), nonce
        )
        _, types, primary, message = build_typed_data_for_signing(
            order, self._chain_id, token.address, token.name, token.version
        )
        domain = {"name": token.name, "version": token.version, "chainId": self._chain_id}
        domain["verifyingContract"] = Web3.to_checksum_address(token.address)
        signed = self._account.sign_typed_data(domain, {primary: types[primary]}, message)
        return self._transfer(ExactEIP3009Payload(order, signed.signature.to_0x_hex()))

    async def verify(self, transfer: Transfer) -> None:
        verdict = await _ask(lambda: self._scheme().verify(*self._arguments(transfer)))
        if not verdict.is_valid:
            held = await _ask(self._views.balanceOf(Web3.to_checksum_address(transfer.source)).call)
            if held < transfer.amount:
                raise CannotDo(
                    "insufficient_funds", f"{transfer.source} holds too few tokens for this payment."
                )
            raise BadInput(f"the token would refuse this payment: {verdict.invalid_reason}.", "bad_payment")

    async def send(self, transfer: Transfer) -> str | None:
        def send() -> str | None:
            if self._is_used(transfer, "latest"):
                return None
            self._signer.require_turn()
            before, result = self._signer.last, self._scheme().settle(*self._arguments(transfer))
            if (sent := self._signer.last) and sent is not before and sent.transaction:
                return sent.transaction
            address = self._account.address
            raise CannotDo(
                "chain_refused",
                f"a transfer failed: {result.error_reason}. "
                f"{address} has {self._web3.eth.get_balance(address)} wei for gas.",
            )

        return await _ask(send)

    async def confirmed(self) -> Block:
        def look() -> Block:
            eth = self._web3.eth
            if eth.chain_id != self._chain_id:
                raise CannotDo("wrong_chain", f"the chain's node is not of {self.vault.network}.")
            return self._block(max(0, eth.block_number + 1 - self._confirmations))

        return await _ask(look)

    async def outcome(
        self, transfer: Transfer, since: int, at: Block, sent: str | None = None
    ) -> Proof | bool:
        """The token's nonce decides. Logs only say where, and a pruned node has none and does not say so."""

        def look() -> Proof | bool:
            if not self._is_used(transfer, at.number):
                self._unused_at[key] = at.number
                return at.at_s < transfer.valid_before_s
            after = max(since, self._unused_at.get(key, 0))
            if transfer.source == self.vault.address:  # The vault spends a nonce on nothing else.
                with suppress(Web3RPCError, requests.HTTPError):
                    after = max(after, at.number - _MOST_QUESTIONS * self._logs.span)
                    if spent := self._in_receipt(transfer, sent) or self._in_logs(transfer, after, at):
                        return _proof_of(spent)
                return Proof(at.number, "")
            if time.monotonic() >= self._rest_until_s.get(key, 0):
                # Its payer can also cancel it, or spend it on another authorization.
                if spent := self._in_receipt(transfer, sent) or self._in_logs(transfer, after, at):
                    return self._was_moved(transfer, spent) and _proof_of(spent)
                self._rest_until_s[key] = time.monotonic() + _LOOK_AGAIN_S
            raise Undecided(
                "undecided",
                f"a payment from {transfer.source} is spent, and the chain's node has no log of it since block "
                f"{after}. It stays open. If that node is pruned, give --rpc one that has the history.",
            )

        key = (transfer.source, transfer.nonce)
        if (outcome := await _ask(look)) is not True:
            self._unused_at.pop(key, None)
            self._rest_until_s.pop(key, None)
        return outcome

    async def balance(self, at: Block) -> int:
        held = self._views.balanceOf(self._account.address)
        return int(await _ask(lambda: held.call(block_identifier=at.number)))

    def _transfer(self, signed: ExactEIP3009Payload) -> Transfer:
        """It is packed anew with the hub's own terms, so nothing else that a stranger sent reaches x402."""
        order = signed.authorization
        source, target, amount = read_address(order.from_address), read_address(order.to), int(order.value)
        payload = PaymentPayload(payload=signed.to_dict(), accepted=self._terms(target, amount))
        payment = headers.encode_payment_signature_header(payload)
        return Transfer(source, target, amount, order.nonce.lower(), int(order.valid_before), payment)

    def _terms(self, target: str, amount: int) -> PaymentRequirements:
        return PaymentRequirements(
            scheme="exact",
            network=self.vault.network,
            asset=Web3.to_checksum_address(self.vault.token),
            amount=str(amount),
            pay_to=Web3.to_checksum_address(target),
            max_timeout_seconds=_PAY_WITHIN_S,
            extra={"name": self._token.name, "version": self._token.version},
        )

    def _arguments(self, transfer: Transfer) -> tuple[PaymentPayload, PaymentRequirements]:
        payload = headers.decode_payment_signature_header(transfer.payment)
        assert isinstance(payload, PaymentPayload)
        return payload, payload.accepted

    def _scheme(self) -> ExactEvmScheme:
        return ExactEvmScheme(self._signer, ExactEvmSchemeConfig(simulate_in_settle=True))

    def _block(self, number: int) -> Block:
        return Block(number, self._web3.eth.get_block(number)["timestamp"])

    def _is_used(self, transfer: Transfer, block: int | str) -> bool:
        state = self._views.authorizationState(
            Web3.to_checksum_address(transfer.source), _word(transfer.nonce)
        )
        try:
            return bool(state.call(block_identifier=block))
        except Web3RPCError:
            raise CannotDo(
                "chain_unreachable",
                f"the chain's node did not give the token's state at block {block}. "
                "It must keep the state of as many blocks as --confirmations.",
            ) from None

    def _in_receipt(self, transfer: Transfer, sent: str | None) -> Any:
        """The log in which the hub's own transaction spends the nonce."""
        topics = [_USED, _word(transfer.source), _word(transfer.nonce)]
        with suppress(TransactionNotFound):
            for entry in self._web3.eth.get_transaction_receipt(HexStr(sent))["logs"] if sent else ():
                if (entry["address"].lower(), list(entry["topics"])) == (self.vault.token, topics):
                    return entry
        return None

    def _in_logs(self, transfer: Transfer, after: int, at: Block) -> Any:
        whose = [Web3.to_hex(_word(each)) for each in (transfer.source, transfer.nonce)]
        topics = [[Web3.to_hex(_USED), Web3.to_hex(_CANCELED)], *whose]
        query = {"address": Web3.to_checksum_address(self.vault.token), "topics": topics}
        late = 0  # Questions about blocks after its expiry, in which it can only have been cancelled.
        for found, last in self._logs.between(query, after + 1, at.number):
            if found:
                return found[0]
            if late or self._block(last).at_s >= transfer.valid_before_s:
                late += 1
            if late > _MOST_QUESTIONS:
                break
        return None

    def _was_moved(self, transfer: Transfer, spent: Any) -> bool:
        """The token logs the transfer right after the use of its nonce."""
        topics = [_MOVED, _word(transfer.source), _word(transfer.target)]
        wanted = (spent["logIndex"] + 1, self.vault.token, topics, transfer.amount.to_bytes(32))
        return spent["topics"][0] == _USED and any(
            (entry["logIndex"], entry["address"].lower(), list(entry["topics"]), entry["data"]) == wanted
            for entry in self._web3.eth.get_transaction_receipt(spent["transactionHash"])["logs"]
        )


def _proof_of(spent: Any) -> Proof:
    return Proof(spent["blockNumber"], Web3.to_hex(spent["transactionHash"]))


def _views(web3: Web3, token: str) -> Any:
    return web3.eth.contract(Web3.to_checksum_address(token), abi=_ABI).functions


def _word(text: str) -> bytes:
    return bytes.fromhex(text[2:]).rjust(32, b"\0")


async def _ask(call: Callable[[], T]) -> T:
    try:
        return await trio.to_thread.run_sync(call, abandon_on_cancel=True)  # type: ignore[call-arg]
    except (BadInput, CannotDo):
        raise
    except Exception as error:
        # Only its kind is told, since its text may quote an RPC URL with a secret in it.
        kind = type(error).__name__
        raise CannotDo("chain_unreachable", f"the chain's node did not answer ({kind}).") from error
