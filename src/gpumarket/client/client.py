"""A blocking client of one node's API."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast
from urllib.parse import urlencode

from gpumarket.client.connection import Connection
from gpumarket.client.transport.caller import TIMEOUT_S, segment
from gpumarket.schema.jobs import JobJson, LogJson, RunJson
from gpumarket.schema.market import LeaseJson, MatchJson, MissesJson, PricesJson, RequestJson, SearchJson
from gpumarket.schema.money import LedgerJson, PassOrderJson, WalletJson, WithdrawalJson
from gpumarket.schema.selling import (
    CardJson,
    MeasuredJson,
    OfferJson,
    PauseJson,
    PlanJson,
    SellJson,
    SpeedJson,
)
from gpumarket.schema.status import (
    BlockJson,
    InviteJson,
    InviteOrderJson,
    MemberJson,
    ReachJson,
    StatusJson,
    TicketJson,
)

if TYPE_CHECKING:
    from gpumarket.client.transport.websocket import Session


class Client(Connection):
    def status(self, timeout_s: float = TIMEOUT_S) -> StatusJson:
        return cast(StatusJson, self._call("GET", "/v1/status", timeout_s=timeout_s))

    def search(self, request: RequestJson | SearchJson) -> list[MatchJson]:
        return cast(list[MatchJson], self._call("POST", "/v1/search", request))

    def explain(self, request: RequestJson) -> MissesJson:
        return cast(MissesJson, self._call("POST", "/v1/explain", request))

    def prices(self, gpu: Sequence[str] = (), history_ms: int | None = None) -> list[PricesJson]:
        query = urlencode(
            {"gpu": gpu, **({"history_ms": history_ms} if history_ms else {})}, doseq=True, errors="replace"
        )
        return cast(list[PricesJson], self._call("GET", f"/v1/prices?{query}"))

    def offers(self) -> list[OfferJson]:
        return cast(list[OfferJson], self._call("GET", "/v1/offers"))

    def sell(self, order: SellJson) -> list[OfferJson]:
        return cast(list[OfferJson], self._call("POST", "/v1/offers", order, timeout_s=None))

    def plan(self, order: SellJson) -> PlanJson:
        return cast(PlanJson, self._call("POST", "/v1/plan", order, timeout_s=None))

    def cards(self) -> list[CardJson]:
        return cast(list[CardJson], self._call("GET", "/v1/cards"))

    def set_paused(self, is_paused: bool) -> PauseJson:
        return cast(PauseJson, self._call("POST", "/v1/pause" if is_paused else "/v1/resume"))

    def ticket(self) -> TicketJson:
        return cast(TicketJson, self._call("POST", "/v1/tickets"))

    def reach(self) -> list[ReachJson]:
        return cast(list[ReachJson], self._call("POST", "/v1/reach"))

    def speed(self) -> SpeedJson:
        return cast(SpeedJson, self._call("POST", "/v1/speed", timeout_s=90))

    def set_measured(self, measured: MeasuredJson) -> None:
        self._call("PUT", "/v1/measured", measured)

    def live_leases(self) -> list[LeaseJson]:
        return cast(list[LeaseJson], self._call("GET", "/v1/leases?live=true"))

    def unsell(self, offer_id: str | None = None) -> list[OfferJson]:
        path = "/v1/offers" if offer_id is None else f"/v1/offers/{segment(offer_id)}"
        return cast(list[OfferJson], self._call("DELETE", path))

    def rent(self, request: RequestJson, key: str | None = None) -> LeaseJson:
        # No time limit: the node ends the attempt itself, and giving up here would leave a lease unseen.
        return cast(LeaseJson, self._call("POST", "/v1/leases", request, key=key, timeout_s=None))

    def leases(self, limit: int | None = None) -> list[LeaseJson]:
        return cast(list[LeaseJson], self._call("GET", "/v1/leases" + _limit(limit)))

    def lease(self, lease_id: str) -> LeaseJson:
        return cast(LeaseJson, self._call("GET", f"/v1/leases/{segment(lease_id)}"))

    def release(self, lease_id: str) -> LeaseJson:
        return cast(LeaseJson, self._call("DELETE", f"/v1/leases/{segment(lease_id)}"))

    def ledger(self, limit: int | None = None) -> LedgerJson:
        return cast(LedgerJson, self._call("GET", "/v1/ledger" + _limit(limit)))

    def run(self, order: RunJson, key: str | None = None) -> JobJson:
        return cast(JobJson, self._call("POST", "/v1/jobs", order, key=key))

    def jobs(self, limit: int | None = None) -> list[JobJson]:
        return cast(list[JobJson], self._call("GET", "/v1/jobs" + _limit(limit)))

    def job(self, job_id: str) -> JobJson:
        return cast(JobJson, self._call("GET", f"/v1/jobs/{segment(job_id)}"))

    def cancel_job(self, job_id: str) -> JobJson:
        return cast(JobJson, self._call("DELETE", f"/v1/jobs/{segment(job_id)}"))

    def log(self, job_id: str, start: str = "0.0") -> LogJson:
        return cast(LogJson, self._call("GET", f"/v1/jobs/{segment(job_id)}/log?from={start}"))

    def session(self, job_id: str, action: str, order: Mapping[str, object]) -> "Session":
        from gpumarket.client.transport.websocket import Session

        return Session(self.caller.address, f"/v1/jobs/{segment(job_id)}/{action}", order)

    def wallet(self) -> WalletJson:
        return cast(WalletJson, self._call("GET", "/v1/wallet"))

    def set_address(self, address: str) -> WalletJson:
        return cast(WalletJson, self._call("PUT", "/v1/wallet/address", {"address": address}))

    def withdraw(self, usd: str | None = None, key: str | None = None) -> WithdrawalJson:
        return cast(WithdrawalJson, self._call("POST", "/v1/wallet/withdrawals", {"usd": usd}, key=key))

    def order_pass(self, usd: str) -> PassOrderJson:
        return cast(PassOrderJson, self._call("POST", "/v1/wallet/pass-orders", {"usd": usd}))

    def invite(self, order: InviteOrderJson) -> InviteJson:
        return cast(InviteJson, self._call("POST", "/v1/invites", order))

    def members(self) -> list[MemberJson]:
        return cast(list[MemberJson], self._call("GET", "/v1/members"))

    def set_cap(self, name: str, max_cards: int | None) -> MemberJson:
        path = f"/v1/members/{segment(name)}/cap"
        return cast(MemberJson, self._call("PUT", path, {"max_cards": max_cards}))

    def revoke(self, name: str) -> MemberJson:
        return cast(MemberJson, self._call("DELETE", f"/v1/members/{segment(name)}"))

    def blocked(self) -> list[str]:
        return cast(list[str], self._call("GET", "/v1/blocks"))

    def set_blocked(self, key: str, is_blocked: bool) -> BlockJson:
        return cast(BlockJson, self._call("PUT" if is_blocked else "DELETE", f"/v1/blocks/{segment(key)}"))


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"?limit={limit}"
