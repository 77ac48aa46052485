"""Routes for the members of a private market."""

import io
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.api.lists import AS_LINES, answer_list, in_pages
from gpumarket.api.routes.invites import granter_of
from gpumarket.api.views.members import MemberViews, operator_of
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.spreadsheet import write_csv
from gpumarket.schema.checks import positive_usd
from gpumarket.schema.members import CapJson, CreditJson, MemberJson, RenameJson, member_rows
from gpumarket.store.members import MemberRow
from gpumarket.web.bodies import answer


def add_member_routes(router: APIRouter, node: Node) -> None:
    async def views_of(rows: Sequence[MemberRow]) -> MemberViews:
        return MemberViews(node, await node.wallet.summaries([row.key for row in rows if row.key]))

    async def member_answer(row: MemberRow) -> Response:
        return answer((await views_of([row])).shown(row))

    @router.get("/members", response_model=list[MemberJson], responses=AS_LINES)
    async def members(request: Request) -> Response:
        """Every member of a private market, and everyone who has an invite of their own."""
        rows = operator_of(node).members()
        return answer_list(request, in_pages(rows), (await views_of(rows)).shown)

    @router.get("/members.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    async def members_csv() -> Response:
        """The same, for a spreadsheet."""
        rows, text = operator_of(node).members(), io.StringIO()
        write_csv(text, member_rows(map((await views_of(rows)).shown, rows)))
        # Without a byte order mark, Excel does not read it as UTF-8.
        return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv")

    @router.put("/members/{name}/cap", response_model=MemberJson)
    async def cap(name: str, body: CapJson) -> Response:
        """The most cards that a member may rent at one time. Its running leases go on."""
        operator = operator_of(node)
        return await member_answer(operator.set_cap(operator.find(name), body["max_cards"]))

    @router.put("/members/{name}/name", response_model=MemberJson)
    async def rename(name: str, body: RenameJson) -> Response:
        """Other members see the new name once its node has renewed its membership, within an hour."""
        operator = operator_of(node)
        return await member_answer(operator.rename(operator.find(name), body["name"]))

    @router.post("/members/{name}/credits", response_model=MemberJson)
    @on_repeat(Repeat.IN_ROUTE)
    async def credit(name: str, body: CreditJson, idempotency_key: IdempotencyKey = None) -> Response:
        """Add to a member's balance at this home's hub. A grant cannot be taken back."""
        row = operator_of(node).find(name)
        amount = positive_usd(body["usd"])
        if row.key is None:
            raise CannotDo("not_joined", f"{row.name} has not joined. Its invite can carry starting credit.")
        await granter_of(node)(row.key, amount, idempotency_key or node.context.random.randbytes(16).hex())
        return await member_answer(row)

    @router.delete("/members/{name}", response_model=MemberJson)
    async def revoke(name: str) -> Response:
        """Revoke an invite, and the membership that it gave."""
        operator = operator_of(node)
        return await member_answer(operator.revoke(operator.find(name)))
