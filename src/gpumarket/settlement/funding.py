"""The buyer's side of x402: paying a USDC hub for a pass, from a key that the daemon never sees."""

import ipaddress
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import httpx

from gpumarket.lease.hub.hub_record import Vault
from gpumarket.lease.hub.payout import PASS_TYPE, PAYER_HEADER
from gpumarket.ports.hub import UNREACHABLE
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.money import format_usd
from gpumarket.records.record import Record
from gpumarket.settlement.hub import refusal_in, tls_context

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

_TRIES = 20
_PAUSE_S = 3
_LONGEST_VALIDITY_S = 900
_IN_DOUBT = "The payment may yet arrive: `gpumarket wallet` shows it then. Look before you pay again."


class Order(NamedTuple):
    """A request for a pass, signed by the key that is to have the money."""

    url: str
    signature: str
    payer: str
    amount: int
    hub: str
    vault: Vault  # From the record that the pinned key signed.
    ca_file: str | None


def buy_pass(order: Order, account: "LocalAccount", on_wait: Callable[[], None]) -> Record:
    _require_privacy(httpx.URL(order.url))
    headers = {PAYER_HEADER: order.signature}
    with httpx.Client(verify=tls_context(order.url, order.ca_file), timeout=60, trust_env=False) as http:
        try:
            demand = http.get(order.url, headers=headers)
        except httpx.HTTPError as error:
            raise CannotDo(UNREACHABLE, f"the hub did not answer: {error}. Nothing was paid.") from None
        if "payment-required" not in demand.headers:
            raise refusal_in(order.url, demand.status_code, demand.content)
        headers["PAYMENT-SIGNATURE"] = _payment(order, account, demand.headers["payment-required"])
        for _ in range(_TRIES):  # The same payment is safe to send again, and a new one is not.
            try:
                response = http.get(order.url, headers=headers)
                if response.is_success:
                    return _verified(response.content, order)
                refusal = refusal_in(order.url, response.status_code, response.content)
            except httpx.HTTPError as error:
                refusal = CannotDo(UNREACHABLE, f"the hub did not answer: {error}.")
            if refusal.code not in ("pending", "rate_limited", UNREACHABLE):
                raise refusal
            on_wait()
            time.sleep(_PAUSE_S)
    raise CannotDo("in_doubt", f"{refusal} {_IN_DOUBT}")


def _require_privacy(url: httpx.URL) -> None:
    """A payment names no payer's key, so whoever reads it on the way could have it credited to their own."""
    try:
        is_local = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        is_local = url.host == "localhost"
    if url.scheme != "https" and not is_local:
        raise CannotDo(
            "no_tls", "a payment goes only to an https:// hub, since others could take it on the way."
        )


def _payment(order: Order, account: "LocalAccount", header: str) -> str:
    from x402 import x402ClientSync
    from x402.http.utils import decode_payment_required_header, encode_payment_signature_header
    from x402.mechanisms.evm.exact.client import ExactEvmScheme
    from x402.mechanisms.evm.signers import EthAccountSigner
    from x402.schemas import PaymentRequired

    try:
        demand = decode_payment_required_header(header)
    except (ValueError, AttributeError):
        demand = None
    agreed = ("exact", *order.vault, str(order.amount))
    if isinstance(demand, PaymentRequired):
        for asked in demand.accepts:
            stated = (asked.scheme, asked.network, asked.asset.lower(), asked.pay_to.lower(), asked.amount)
            if stated == agreed:
                # Only the token's name is taken from the demand, so that it can ask for no other signature.
                asked.extra = {key: str(asked.extra.get(key)) for key in ("name", "version")}
                asked.max_timeout_seconds = min(asked.max_timeout_seconds, _LONGEST_VALIDITY_S)
                client = x402ClientSync().register(asked.network, ExactEvmScheme(EthAccountSigner(account)))
                client.set_spend_controls(False)
                only = PaymentRequired(resource=demand.resource, accepts=[asked])
                return encode_payment_signature_header(client.create_payment_payload(only))
    raise CannotDo(
        "wrong_demand", "the hub asks for a payment that its signed record does not. Nothing was paid."
    )


def _verified(body: bytes, order: Order) -> Record:
    try:
        with within("the pass"):
            record = Record.read(json.loads(body), PASS_TYPE)
            record.require_signers(order.hub)
            record.fields.choice("payer", (order.payer,))
            record.fields.choice("capUsd", (format_usd(order.amount),))
            return record
    except (BadInput, ValueError) as error:
        raise CannotDo("in_doubt", f"the hub's answer to the payment is wrong: {error} {_IN_DOUBT}") from None
