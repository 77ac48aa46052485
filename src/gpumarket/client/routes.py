"""Each route of a node's API, stated once. The commands, the typed client and MCP all call through these."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote, urlencode

from gpumarket.client.transport.blocking import Blocking
from gpumarket.client.transport.caller import TIMEOUT_S, Caller, CallerState, segment

if TYPE_CHECKING:
    from gpumarket.schema.bids import BidJson, BudgetJson
    from gpumarket.schema.jobs import CachesJson, JobJson, LogJson, ProgressJson, VolumeJson
    from gpumarket.schema.market import LeaseJson, MatchJson, MissesJson, PricesJson, ProofJson
    from gpumarket.schema.members import (
        EntranceJson,
        InviteJson,
        InviteListJson,
        InviteListOrderJson,
        InviteOrderJson,
        MemberJson,
        NameJson,
    )
    from gpumarket.schema.money import LedgerJson, PassOrderJson, WalletJson, WithdrawalJson
    from gpumarket.schema.orders import (
        BidChangeJson,
        BidOrderJson,
        RentJson,
        RequestJson,
        RunJson,
        SearchJson,
    )
    from gpumarket.schema.pools import BatchJson, EndpointJson, MapJson, ServedJson, ServeJson
    from gpumarket.schema.selling import CardJson, MeasurementsJson, OfferJson, PauseJson, PlanJson, SpeedJson
    from gpumarket.schema.settings import (
        MeasuredJson,
        SellJson,
        TokenChangeJson,
        TokenOrderJson,
    )
    from gpumarket.schema.setup import JoinJson, JoinOrderJson
    from gpumarket.schema.status import BlockJson, ReachJson, StatusJson, TicketJson
    from gpumarket.schema.tokens import NewTokenJson, TokenJson

P = ParamSpec("P")
T = TypeVar("T")


def path_with(path: str, **query: object) -> str:
    given = {
        name: "true" if it is True else it for name, it in query.items() if it is not None and it is not False
    }
    asked = urlencode(given, doseq=True, errors="replace")
    return f"/v1/{path}{asked and '?'}{asked}"


class route(Generic[P, T]):
    """A method that blocks on a `Client`, and is awaited on an `AsyncClient`."""

    def __init__(self, call: Callable[Concatenate[Any, P], Awaitable[T]]) -> None:
        self._call = call

    @overload
    def __get__(self, client: Blocking, _: object) -> Callable[P, T]: ...

    @overload
    def __get__(self, client: AsyncClient, _: object) -> Callable[P, Awaitable[T]]: ...

    def __get__(self, client: Any, _: object) -> Any:
        return lambda *arguments, **keywords: client.finish(self._call(client, *arguments, **keywords))


class Routes:
    caller: Caller

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        key: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
        **query: object,
    ) -> Awaitable[Any]:
        return self.caller.call(method, path_with(path, **query), body, key=key, timeout_s=timeout_s)

    @route
    def status(self, timeout_s: float = TIMEOUT_S) -> Awaitable[StatusJson]:
        return self._call("GET", "status", timeout_s=timeout_s)

    @route
    def search(self, request: RequestJson | SearchJson) -> Awaitable[list[MatchJson]]:
        return self._call("POST", "search", request)

    @route
    def explain(self, request: RequestJson) -> Awaitable[MissesJson]:
        return self._call("POST", "explain", request)

    @route
    def prices(self, gpu: Sequence[str] = (), history_ms: int | None = None) -> Awaitable[list[PricesJson]]:
        return self._call("GET", "prices", gpu=gpu, history_ms=history_ms)

    # Orders have no time limit: the node ends the attempt itself, and giving up here would leave a lease unseen.
    @route
    def rent(
        self, order: RentJson | RequestJson, key: str | None = None, state: CallerState | None = None
    ) -> Awaitable[LeaseJson]:
        return self.caller.call("POST", "/v1/leases", order, key=key, timeout_s=None, state=state)

    @route
    def leases(
        self, limit: int | None = None, live: bool = False, before: str | None = None
    ) -> Awaitable[list[LeaseJson]]:
        return self._call("GET", "leases", limit=limit, live=live, before=before)

    @route
    def lease(self, name: str) -> Awaitable[LeaseJson]:
        return self._call("GET", f"leases/{segment(name)}")

    @route
    def release(self, name: str) -> Awaitable[LeaseJson]:
        return self._call("DELETE", f"leases/{segment(name)}")

    @route
    def prove(self, name: str) -> Awaitable[ProofJson]:
        return self._call("POST", f"leases/{segment(name)}/proofs", timeout_s=None)

    @route
    def ledger(self, limit: int | None = None) -> Awaitable[LedgerJson]:
        return self._call("GET", "ledger", limit=limit)

    @route
    def run(
        self, order: RunJson, key: str | None = None, timeout_s: float | None = TIMEOUT_S
    ) -> Awaitable[JobJson]:
        return self._call("POST", "jobs", order, key, timeout_s)

    @route
    def jobs(
        self, limit: int | None = None, live: bool = False, before: str | None = None
    ) -> Awaitable[list[JobJson]]:
        return self._call("GET", "jobs", limit=limit, live=live, before=before)

    @route
    def job(self, name: str, rank: int | None = None) -> Awaitable[JobJson]:
        return self._call("GET", f"jobs/{segment(name)}", rank=rank)

    @route
    def cancel_job(self, name: str) -> Awaitable[JobJson]:
        return self._call("DELETE", f"jobs/{segment(name)}")

    @route
    def drop_results(self, name: str) -> Awaitable[JobJson]:
        return self._call("DELETE", f"jobs/{segment(name)}/results")

    @route
    def log(self, name: str, start: str = "0.0", kind: str = "jobs") -> Awaitable[LogJson]:
        return self._call("GET", f"{kind}/{segment(name)}/log?from={quote(start)}")

    @route
    def serve(self, order: ServeJson, key: str | None = None) -> Awaitable[ServedJson]:
        return self._call("POST", "endpoints", order, key, None)

    @route
    def endpoints(self) -> Awaitable[list[EndpointJson]]:
        return self._call("GET", "endpoints")

    @route
    def endpoint(self, name: str, with_key: bool = False) -> Awaitable[EndpointJson]:
        return self._call("GET", f"{'endpoint-keys' if with_key else 'endpoints'}/{segment(name)}")

    @route
    def unserve(self, name: str) -> Awaitable[EndpointJson]:
        return self._call("DELETE", f"endpoints/{segment(name)}")

    @route
    def start_batch(self, order: MapJson, key: str | None = None) -> Awaitable[BatchJson]:
        return self._call("POST", "batches", order, key, None)

    @route
    def batches(self, limit: int | None = None, before: str | None = None) -> Awaitable[list[BatchJson]]:
        return self._call("GET", "batches", limit=limit, before=before)

    @route
    def batch(self, name: str) -> Awaitable[BatchJson]:
        return self._call("GET", f"batches/{segment(name)}")

    @route
    def cancel_batch(self, name: str) -> Awaitable[BatchJson]:
        return self._call("DELETE", f"batches/{segment(name)}")

    @route
    def reading(self, key: str) -> Awaitable[ProgressJson | None]:
        return self.caller.call("GET", path_with("reading", key=key))

    @route
    def volumes(self) -> Awaitable[list[VolumeJson]]:
        return self._call("GET", "volumes")

    @route
    def delete_volume(self, name: str) -> Awaitable[VolumeJson]:
        return self._call("DELETE", f"volumes/{segment(name)}", timeout_s=None)

    @route
    def caches(self) -> Awaitable[CachesJson]:
        return self._call("GET", "caches")

    @route
    def clear_caches(self, buyer: str | None = None, own: bool = False) -> Awaitable[CachesJson]:
        return self._call("DELETE", "caches", timeout_s=None, buyer=buyer, own=own)

    @route
    def place(
        self, order: BidOrderJson, key: str | None = None, state: CallerState | None = None
    ) -> Awaitable[BidJson]:
        return self.caller.call("POST", "/v1/bids", order, key=key, timeout_s=None, state=state)

    @route
    def bids(
        self, limit: int | None = None, live: bool = False, before: str | None = None
    ) -> Awaitable[list[BidJson]]:
        return self._call("GET", "bids", limit=limit, live=live, before=before)

    @route
    def bid(self, name: str) -> Awaitable[BidJson]:
        return self._call("GET", f"bids/{segment(name)}")

    @route
    def change_bid(self, name: str, changes: BidChangeJson) -> Awaitable[BidJson]:
        return self._call("PATCH", f"bids/{segment(name)}", changes)

    @route
    def cancel_bid(self, name: str, leave: bool = False) -> Awaitable[BidJson]:
        return self._call("DELETE", f"bids/{segment(name)}", leave=leave)

    @route
    def budget(self) -> Awaitable[BudgetJson]:
        return self._call("GET", "budget")

    @route
    def set_budget(self, daily_usd: str | None) -> Awaitable[BudgetJson]:
        return self._call("PUT", "budget", {"daily_usd": daily_usd})

    @route
    def offers(self) -> Awaitable[list[OfferJson]]:
        return self._call("GET", "offers")

    @route
    def plan(self, order: SellJson) -> Awaitable[PlanJson]:
        return self._call("POST", "plan", order, timeout_s=None)

    @route
    def sell(self, order: SellJson) -> Awaitable[list[OfferJson]]:
        return self._call("POST", "offers", order, timeout_s=None)

    @route
    def unsell(self, name: str | None = None) -> Awaitable[list[OfferJson]]:
        return self._call("DELETE", "offers" if name is None else f"offers/{segment(name)}")

    @route
    def cards(self) -> Awaitable[list[CardJson]]:
        return self._call("GET", "cards")

    @route
    def set_paused(self, is_paused: bool) -> Awaitable[PauseJson]:
        return self._call("POST", "pause" if is_paused else "resume")

    @route
    def speed(self) -> Awaitable[SpeedJson]:
        return self._call("POST", "speed", timeout_s=90)

    @route
    def set_measured(self, measured: MeasuredJson) -> Awaitable[MeasurementsJson]:
        return self._call("PUT", "measured", measured)

    @route
    def ticket(self, manage: bool = False) -> Awaitable[TicketJson]:
        return self._call("POST", "tickets", manage=manage)

    @route
    def join(self, order: JoinOrderJson) -> Awaitable[JoinJson]:
        return self._call("PUT", "market", order)

    @route
    def joining(self) -> Awaitable[JoinJson]:
        return self._call("GET", "market")

    @route
    def reach(self) -> Awaitable[list[ReachJson]]:
        return self._call("POST", "reach")

    @route
    def wallet(self) -> Awaitable[WalletJson]:
        return self._call("GET", "wallet")

    @route
    def set_address(self, address: str) -> Awaitable[WalletJson]:
        return self._call("PUT", "wallet/address", {"address": address})

    @route
    def withdraw(
        self, usd: str | None = None, key: str | None = None, note: str | None = None
    ) -> Awaitable[WithdrawalJson]:
        return self._call("POST", "wallet/withdrawals", {"usd": usd, **({"note": note} if note else {})}, key)

    @route
    def order_pass(self, usd: str) -> Awaitable[PassOrderJson]:
        return self._call("POST", "wallet/pass-orders", {"usd": usd})

    @route
    def invite(self, order: InviteOrderJson) -> Awaitable[InviteJson]:
        return self._call("POST", "invites", order)

    @route
    def invite_each(self, order: InviteListOrderJson) -> Awaitable[InviteListJson]:
        return self._call("POST", "invite-lists", order)

    @route
    def invites(self) -> Awaitable[list[InviteJson]]:
        return self._call("GET", "invites")

    @route
    def revoke_invite(self, name: str) -> Awaitable[InviteJson]:
        return self._call("DELETE", f"invites/{segment(name)}")

    @route
    def entrance(self) -> Awaitable[EntranceJson]:
        return self._call("GET", "entrance")

    @route
    def name(self) -> Awaitable[NameJson]:
        return self._call("GET", "name")

    @route
    def set_name(self, name: str | None) -> Awaitable[NameJson]:
        return self._call("PUT", "name", {"name": name})

    @route
    def names(self) -> Awaitable[dict[str, str]]:
        return self._call("GET", "names")

    @route
    def rename(self, name: str, new_name: str) -> Awaitable[MemberJson]:
        return self._call("PUT", f"members/{segment(name)}/name", {"name": new_name})

    @route
    def members(self) -> Awaitable[list[MemberJson]]:
        return self._call("GET", "members")

    @route
    def set_cap(self, name: str, max_cards: int | None) -> Awaitable[MemberJson]:
        return self._call("PUT", f"members/{segment(name)}/cap", {"max_cards": max_cards})

    @route
    def revoke(self, name: str) -> Awaitable[MemberJson]:
        return self._call("DELETE", f"members/{segment(name)}")

    @route
    def blocked(self) -> Awaitable[list[str]]:
        return self._call("GET", "blocks")

    @route
    def set_blocked(self, key: str, is_blocked: bool) -> Awaitable[BlockJson]:
        return self._call("PUT" if is_blocked else "DELETE", f"blocks/{segment(key)}")

    @route
    def create_token(self, order: TokenOrderJson, key: str | None = None) -> Awaitable[NewTokenJson]:
        return self._call("POST", "tokens", order, key)

    @route
    def tokens(self) -> Awaitable[list[TokenJson]]:
        return self._call("GET", "tokens")

    @route
    def token(self, name: str) -> Awaitable[TokenJson]:
        return self._call("GET", f"tokens/{segment(name)}")

    @route
    def own_token(self) -> Awaitable[TokenJson]:
        return self._call("GET", "token")

    @route
    def change_token(self, name: str, change: TokenChangeJson) -> Awaitable[TokenJson]:
        return self._call("PATCH", f"tokens/{segment(name)}", change)

    @route
    def revoke_token(self, name: str) -> Awaitable[TokenJson]:
        return self._call("DELETE", f"tokens/{segment(name)}")


class AsyncClient(Routes):
    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    def finish(self, call: Awaitable[T]) -> Awaitable[T]:
        return call
