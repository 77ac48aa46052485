"""Routes for renting, and for the leases that follow from it."""

from functools import partial

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, open_to, open_to_all, token_name_of
from gpumarket.api.disconnects import CallerState, cancel_on_disconnect, nothing_was_bought
from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.api.lists import AS_LINES, Before, Limit, answer_list, in_pages
from gpumarket.api.views.leases import lease_json
from gpumarket.lease.jobs.order import limits_of
from gpumarket.lease.lease import Role
from gpumarket.lease.proof_result import Obstacle, Outcome
from gpumarket.lease.table import State
from gpumarket.lease.token import Scope
from gpumarket.market.search.request import Request as MarketRequest
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.schema import views
from gpumarket.schema.market import LeaseJson, ProofJson
from gpumarket.schema.orders import RentJson
from gpumarket.store.pages import Listing
from gpumarket.web.bodies import answer


def add_lease_routes(router: APIRouter, node: Node) -> None:
    shown = partial(lease_json, node)

    @router.post("/leases", response_model=LeaseJson)
    @open_to(Scope.BUY)
    @on_repeat(Repeat.IN_ROUTE)
    async def rent(
        request: Request, body: RentJson, idempotency_key: IdempotencyKey = None, caller: CallerState = None
    ) -> Response:
        """Rent the best match. With the same Idempotency-Key again, the answer is the same lease."""
        token, is_attended = token_name_of(request), not idempotency_key or caller == "waiting"
        if caller == "gone":
            if not (idempotency_key and (earlier := await node.buyer.rented_with(idempotency_key, token))):
                raise nothing_was_bought()
            return answer(shown(earlier))
        order = MarketRequest.of(body), limits_of(body), idempotency_key, token
        shop = partial(node.buyer.rent, *order, is_attended=is_attended)
        return answer(shown(await (cancel_on_disconnect(request, shop) if is_attended else shop())))

    @router.get("/leases", response_model=list[LeaseJson], responses=AS_LINES)
    @open_to_all
    async def leases(
        request: Request, limit: Limit = None, live: bool = False, before: Before = None
    ) -> Response:
        """All leases, ended ones too unless `live` is set, oldest first."""
        token, number_of = caller_of(request), node.history.lease_number
        listing = Listing(token, limit, None if before is None else number_of(node.lease(before, token).id))
        if not live:
            return answer_list(request, node.history.leases(listing), shown)
        found = (*node.live_leases.live(), *node.buyer.live())
        own = [lease for lease in found if not token or token.reaches(lease)]
        return answer_list(request, in_pages(listing.of(own, lambda lease: number_of(lease.id))), shown)

    @router.get("/leases/{id}", response_model=LeaseJson)
    @open_to_all
    async def lease(id: str, request: Request) -> Response:
        """One lease, named by its id or a unique prefix of it."""
        return answer(shown(node.lease(id, caller_of(request))))

    @router.post("/leases/{id}/proofs", response_model=ProofJson)
    @open_to(Scope.BUY)
    @on_repeat(Repeat.RERUN)
    async def prove(id: str, request: Request) -> Response:
        """Challenge a running lease's cards. A failure is an answer. It is an error if no proof can be made."""
        lease = node.lease(id, caller_of(request))
        if lease.role is Role.SELLER:
            raise CannotDo(
                "not_the_buyer", "this node sold that lease, and only its buyer can ask for a proof."
            )
        if (lease := node.buyer.lease(lease.id)).state not in (State.STARTING, State.RUNNING):
            raise CannotDo("not_running", f"the lease is {lease.state}, and a proof needs one that runs.")
        result = await node.card_proofs.prove(lease)
        if result.outcome is Outcome.UNAVAILABLE:
            # To a client, `no_answer` means that this node gave none.
            code = "unreachable" if result.cause is Obstacle.NO_ANSWER else str(result.cause)
            raise CannotDo(code, f"no proof could be made: {result.detail}")
        return answer(views.proof_json(result))

    @router.delete("/leases/{id}", response_model=LeaseJson)
    @open_to(Scope.BUY, Scope.SELL)
    async def release(id: str, request: Request) -> Response:
        """End a lease. One that has ended already is returned as it is."""
        return answer(shown(await node.release(node.lease(id, caller_of(request)))))
