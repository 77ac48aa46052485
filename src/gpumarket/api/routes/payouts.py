"""One call that takes money out, for a caller that has confirmed both the amount and where it goes."""

from fastapi import APIRouter, Response

from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.api.routes.wallet import withdrawal_json
from gpumarket.lease.hub.hub_record import Kind
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.fields import Fields
from gpumarket.schema.checks import positive_usd
from gpumarket.schema.money import WithdrawalJson
from gpumarket.schema.settings import PayoutJson
from gpumarket.settlement.evm_address import checksummed, typed_address
from gpumarket.web.bodies import answer


def add_payout_routes(router: APIRouter, node: Node) -> None:
    wallet = node.wallet

    @router.post("/payouts", response_model=WithdrawalJson)
    @on_repeat(Repeat.IN_ROUTE)
    async def pay_out(body: PayoutJson, idempotency_key: IdempotencyKey = None) -> Response:
        """Withdraw this amount, but only to this address. A wallet that has no address yet is given it."""
        amount = positive_usd(body["usd"])
        if wallet.hub.kind is not Kind.USDC and "address" in body:
            raise CannotDo(
                "wrong_kind", "this is a credit hub, which pays to no address. Give a note instead."
            )
        if wallet.hub.kind is Kind.USDC:
            address, known = Fields(body).parsed("address", typed_address), (await wallet.statement()).address
            if known is None:
                await wallet.register(address)
            elif known.lower() != address.lower():
                raise CannotDo(
                    "wrong_address", f"this wallet pays out to {checksummed(known)}, so nothing was sent."
                )
        return answer(withdrawal_json(await wallet.withdraw(amount, idempotency_key, body.get("note"))))
