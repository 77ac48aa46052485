"""Routes for the cash-outs at a credit hub that shares this node's home."""

from collections.abc import Callable

from fastapi import APIRouter, Response

from gpumarket.api.own_hub import ask_own_hub
from gpumarket.api.views.names import member_names
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.node.node import Node
from gpumarket.schema.money import CashOutJson, DecisionJson, with_names
from gpumarket.web.bodies import answer


def add_cash_out_routes(router: APIRouter, node: Node) -> None:
    home = Home(node.context.job_folder.parent)

    async def ask(call: Callable[[HubClient], list[CashOutJson]]) -> list[CashOutJson]:
        found = await ask_own_hub(home, node.wallet.hub.key, call)
        return [with_names(each, member_names(node)) for each in found]

    @router.get("/cash-outs", response_model=list[CashOutJson])
    async def cash_outs(all: bool = False) -> Response:
        """The withdrawals that wait for this hub's operator. With `all`, the decided ones too."""
        return answer(await ask(lambda hub: hub.cash_outs(all)))

    @router.put("/cash-outs/{id}", response_model=CashOutJson)
    async def decide(id: str, body: DecisionJson) -> Response:
        """Say that you have paid it, or refuse it, which returns it to the balance. Neither can be undone."""
        return answer((await ask(lambda hub: [hub.decide(id, body["state"], body.get("reply"))]))[0])
