"""Routes for this node's money at its hub."""

from fastapi import APIRouter, Response

from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.lease.hub.account import Statement, Withdrawal
from gpumarket.lease.hub.payout import pass_path, sign_pass_request
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.money import format_usd, maybe_usd
from gpumarket.records.units import format_instant
from gpumarket.schema import views
from gpumarket.schema.checks import positive_usd
from gpumarket.schema.money import PassOrderJson, WalletJson, WithdrawalJson, WithdrawalOrderJson
from gpumarket.schema.settings import AddressJson, AmountJson
from gpumarket.settlement.evm_address import checksummed, typed_address
from gpumarket.web.bodies import answer


def add_wallet_routes(router: APIRouter, node: Node) -> None:
    wallet, identity = node.wallet, node.context.identity

    def wallet_answer(statement: Statement) -> Response:
        shape: WalletJson = {
            "key": identity.key,
            "hub": wallet.hub.key,
            "hub_url": wallet.hub.url,
            "kind": wallet.hub.kind,
            "balance_usd": format_usd(statement.free),
            "held_usd": format_usd(statement.held),
            "arriving_usd": format_usd(statement.arriving),
            "frozen": statement.frozen,
            "leaving_usd": format_usd(statement.leaving),
            "paid_out_usd": format_usd(statement.paid_out),
            "address": statement.address and checksummed(statement.address),
            "address_usable_at": views.instant(statement.usable_ms),
            "holds": [
                {"lease": lease, "held_usd": format_usd(amount), "redeem_by": format_instant(by_ms)}
                for lease, amount, by_ms in statement.holds
            ],
            "withdrawals": [withdrawal_json(withdrawal) for withdrawal in statement.withdrawals],
            "withdrawable_usd": format_usd(wallet.withdrawable(statement)),
            "cash_out": statement.cash_out if wallet.hub.kind == "credit" else None,
        }
        return answer(shape)

    @router.get("/wallet", response_model=WalletJson)
    async def show() -> Response:
        """This node's balance and holds, as the hub states them now."""
        return wallet_answer(await wallet.statement())

    @router.put("/wallet/address", response_model=WalletJson)
    async def set_address(body: AddressJson) -> Response:
        """Where payouts and refunds go. After a change they wait for 24 hours."""
        return wallet_answer(await wallet.register(Fields(body).parsed("address", typed_address)))

    @router.post("/wallet/withdrawals", response_model=WithdrawalJson)
    @on_repeat(Repeat.IN_ROUTE)
    async def withdraw(body: WithdrawalOrderJson, idempotency_key: IdempotencyKey = None) -> Response:
        """Have this amount paid out, or without one all that can be. At a credit hub, its operator decides."""
        amount = maybe_usd(body.get("usd"))
        return answer(withdrawal_json(await wallet.withdraw(amount, idempotency_key, body.get("note"))))

    @router.post("/wallet/pass-orders", response_model=PassOrderJson)
    @on_repeat(Repeat.RERUN)
    async def order_pass(body: AmountJson) -> Response:
        """A signed URL at which any x402 client can pay this amount into the node's balance. It moves nothing."""
        amount = positive_usd(body.get("usd"))
        terms, path = await wallet.terms(), pass_path(identity.key, amount)
        if terms.vault is None:
            mend = f"Its operator grants balances: gpumarket hub credit {identity.key} USD"
            raise CannotDo("wrong_kind", f"this is a credit hub. {mend}")
        network, token, address = terms.vault
        shape: PassOrderJson = {
            "url": wallet.hub.url + path,
            "signature": sign_pass_request(identity, terms.base + path),
            "payer": identity.key,
            "hub": wallet.hub.key,
            "vault": {"network": network, "token": token, "address": address},
            "ca_file": wallet.hub.ca_file,
        }
        return answer(shape)


def withdrawal_json(withdrawal: Withdrawal) -> WithdrawalJson:
    ref, amount, state, address, transaction, reply, note = withdrawal
    return {
        "ref": ref,
        "usd": format_usd(amount),
        "state": state,
        "address": address,
        "transaction": transaction,
        "note": note,
        "reply": reply,
    }
