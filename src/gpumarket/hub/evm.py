"""The chain port on an EVM chain: the official x402 package moves tokens, and web3 looks at what happened.

Both block, so each call runs in a thread. Importing this needs the `usdc` extra.
"""

import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import trio
from eth_account.signers.local import LocalAccount
from web3 import Web3
from web3.exceptions import BadFunctionCallOutput, ContractLogicError
from web3.middleware import ExtraDataToPOAMiddleware
from x402.http import utils as headers
from x402.mechanisms.evm.eip712 import build_typed_data_for_signing
from x402.mechanisms.evm.exact.facilitator import ExactEvmScheme, ExactEvmSchemeConfig
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer
from x402.mechanisms.evm.types import ExactEIP3009Authorization, ExactEIP3009Payload
from x402.schemas import PaymentPayload, PaymentRequired, PaymentRequirements, ResourceInfo

from gpumarket.lease.hub.hub_record import Vault
from gpumarket.lease.hub.payout import read_address
from gpumarket.ports.chain import Block, Proof, Transfer
from gpumarket.records.errors import BadInput, CannotDo

T = TypeVar("T")

logging.getLogger("x402").setLevel(logging.CRITICAL)  # It logs every stranger's slip, and the RPC URL.

_PAY_WITHIN_S = 600
_BLOCKS_AT_ONCE = 1000  # Public nodes refuse a long range of logs.
_USED = Web3.keccak(text="AuthorizationUsed(address,bytes32)")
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
        web3 = _connect(rpc_url)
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
        self._rpc_url = rpc_url
        self._token = token
        self._account = account
        self._confirmations = confirmations
        self._chain_id = int(token.network.partition(":")[2])
        self._web3 = _connect(rpc_url)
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

    async def send(self, transfer: Transfer) -> None:
        def send() -> None:
            eth, address = self._web3.eth, self._account.address
            if eth.get_transaction_count(address, "pending") > eth.get_transaction_count(address):
                raise CannotDo("chain_busy", f"a transaction of {address} has not been mined yet.")
            if self._is_used(transfer, "latest"):
                return
            result = self._scheme().settle(*self._arguments(transfer))
            if not result.success:
                gas = eth.get_balance(address)
                raise CannotDo(
                    "chain_refused",
                    f"a transfer failed: {result.error_reason}. {address} has {gas} wei for gas.",
                )

        await _ask(send)

    async def confirmed(self) -> Block:
        def look() -> Block:
            eth = self._web3.eth
            if eth.chain_id != self._chain_id:
                raise CannotDo("wrong_chain", f"the chain's node is not of {self.vault.network}.")
            return self._block(max(0, eth.block_number + 1 - self._confirmations))

        return await _ask(look)

    async def outcome(self, transfer: Transfer, since: int, at: Block) -> Proof | bool:
        def look() -> Proof | bool:
            if not self._is_used(transfer, at.number):
                return at.at_s < transfer.valid_before_s
            # A nonce is also spent by cancelling it, or by another authorization that shares it.
            for first in range(since + 1, at.number + 1, _BLOCKS_AT_ONCE):
                last = self._block(min(first + _BLOCKS_AT_ONCE - 1, at.number))
                for used in self._uses(transfer, first, last.number):
                    return self._proof(transfer, used)
                if last.at_s >= transfer.valid_before_s:
                    break
            # Not yet void, in case the node's index of logs is behind its state.
            return at.at_s < transfer.valid_before_s

        return await _ask(look)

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
        # A new signer each time: one that has failed to send skips a nonce, and all that follows is stuck.
        signer = FacilitatorWeb3Signer(
            self._account.key.hex(), self._rpc_url, confirmation_timeout_seconds=20
        )
        return ExactEvmScheme(signer, ExactEvmSchemeConfig(simulate_in_settle=True))

    def _block(self, number: int) -> Block:
        return Block(number, self._web3.eth.get_block(number)["timestamp"])

    def _is_used(self, transfer: Transfer, block: int | str) -> bool:
        state = self._views.authorizationState(
            Web3.to_checksum_address(transfer.source), _word(transfer.nonce)
        )
        return bool(state.call(block_identifier=block))

    def _uses(self, transfer: Transfer, first: int, last: int) -> list[Any]:
        topics = [Web3.to_hex(topic) for topic in (_USED, _word(transfer.source), _word(transfer.nonce))]
        token = Web3.to_checksum_address(self.vault.token)
        return self._web3.eth.get_logs(
            {"address": token, "fromBlock": first, "toBlock": last, "topics": topics}
        )

    def _proof(self, transfer: Transfer, used: Any) -> Proof | bool:
        """The token logs the transfer right after the use of its nonce. The vault's own nonces need no check."""
        proof = Proof(used["blockNumber"], Web3.to_hex(used["transactionHash"]))
        if transfer.source == self.vault.address:
            return proof
        topics = [_MOVED, _word(transfer.source), _word(transfer.target)]
        wanted = (used["logIndex"] + 1, self.vault.token, topics, transfer.amount.to_bytes(32))
        for entry in self._web3.eth.get_transaction_receipt(used["transactionHash"])["logs"]:
            if (entry["logIndex"], entry["address"].lower(), list(entry["topics"]), entry["data"]) == wanted:
                return proof
        return False


def _connect(rpc_url: str) -> Web3:
    web3 = Web3(Web3.HTTPProvider(rpc_url, {"timeout": 10}, exception_retry_configuration=None))
    web3.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)
    return web3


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
