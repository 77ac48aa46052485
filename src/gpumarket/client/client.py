"""A blocking client of one node's API."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast
from urllib.parse import urlencode

from gpumarket.client import shapes
from gpumarket.client.caller import TIMEOUT_S, segment
from gpumarket.client.connection import Connection

if TYPE_CHECKING:
    from gpumarket.client.session import Session


class Client(Connection):
    def status(self, timeout_s: float = TIMEOUT_S) -> shapes.StatusJson:
        return cast(shapes.StatusJson, self._call("GET", "/v1/status", timeout_s=timeout_s))

    def search(self, request: shapes.RequestJson | shapes.SearchJson) -> list[shapes.MatchJson]:
        return cast(list[shapes.MatchJson], self._call("POST", "/v1/search", request))

    def explain(self, request: shapes.RequestJson) -> shapes.MissesJson:
        return cast(shapes.MissesJson, self._call("POST", "/v1/explain", request))

    def prices(self, gpu: Sequence[str] = (), history_ms: int | None = None) -> list[shapes.PricesJson]:
        query = urlencode(
            {"gpu": gpu, **({"history_ms": history_ms} if history_ms else {})}, doseq=True, errors="replace"
        )
        return cast(list[shapes.PricesJson], self._call("GET", f"/v1/prices?{query}"))

    def offers(self) -> list[shapes.OfferJson]:
        return cast(list[shapes.OfferJson], self._call("GET", "/v1/offers"))

    def sell(self, order: shapes.SellJson) -> list[shapes.OfferJson]:
        return cast(list[shapes.OfferJson], self._call("POST", "/v1/offers", order, timeout_s=None))

    def plan(self, order: shapes.SellJson) -> shapes.PlanJson:
        return cast(shapes.PlanJson, self._call("POST", "/v1/plan", order, timeout_s=None))

    def cards(self) -> list[shapes.CardJson]:
        return cast(list[shapes.CardJson], self._call("GET", "/v1/cards"))

    def set_paused(self, is_paused: bool) -> shapes.PauseJson:
        return cast(shapes.PauseJson, self._call("POST", "/v1/pause" if is_paused else "/v1/resume"))

    def ticket(self) -> shapes.TicketJson:
        return cast(shapes.TicketJson, self._call("POST", "/v1/tickets"))

    def reach(self) -> list[shapes.ReachJson]:
        return cast(list[shapes.ReachJson], self._call("POST", "/v1/reach"))

    def speed(self) -> shapes.SpeedJson:
        return cast(shapes.SpeedJson, self._call("POST", "/v1/speed", timeout_s=90))

    def set_measured(self, measured: shapes.MeasuredJson) -> None:
        self._call("PUT", "/v1/measured", measured)

    def live_leases(self) -> list[shapes.LeaseJson]:
        return cast(list[shapes.LeaseJson], self._call("GET", "/v1/leases?live=true"))

    def unsell(self, offer_id: str | None = None) -> list[shapes.OfferJson]:
        path = "/v1/offers" if offer_id is None else f"/v1/offers/{segment(offer_id)}"
        return cast(list[shapes.OfferJson], self._call("DELETE", path))

    def rent(self, request: shapes.RequestJson, key: str | None = None) -> shapes.LeaseJson:
        # No time limit: the node ends the attempt itself, and giving up here would leave a lease unseen.
        return cast(shapes.LeaseJson, self._call("POST", "/v1/leases", request, key=key, timeout_s=None))

    def leases(self, limit: int | None = None) -> list[shapes.LeaseJson]:
        return cast(list[shapes.LeaseJson], self._call("GET", "/v1/leases" + _limit(limit)))

    def lease(self, lease_id: str) -> shapes.LeaseJson:
        return cast(shapes.LeaseJson, self._call("GET", f"/v1/leases/{segment(lease_id)}"))

    def release(self, lease_id: str) -> shapes.LeaseJson:
        return cast(shapes.LeaseJson, self._call("DELETE", f"/v1/leases/{segment(lease_id)}"))

    def ledger(self, limit: int | None = None) -> shapes.LedgerJson:
        return cast(shapes.LedgerJson, self._call("GET", "/v1/ledger" + _limit(limit)))

    def run(self, order: shapes.RunJson, key: str | None = None) -> shapes.JobJson:
        return cast(shapes.JobJson, self._call("POST", "/v1/jobs", order, key=key))

    def jobs(self, limit: int | None = None) -> list[shapes.JobJson]:
        return cast(list[shapes.JobJson], self._call("GET", "/v1/jobs" + _limit(limit)))

    def job(self, job_id: str) -> shapes.JobJson:
        return cast(shapes.JobJson, self._call("GET", f"/v1/jobs/{segment(job_id)}"))

    def cancel_job(self, job_id: str) -> shapes.JobJson:
        return cast(shapes.JobJson, self._call("DELETE", f"/v1/jobs/{segment(job_id)}"))

    def log(self, job_id: str, start: str = "0.0") -> shapes.LogJson:
        return cast(shapes.LogJson, self._call("GET", f"/v1/jobs/{segment(job_id)}/log?from={start}"))

    def session(self, job_id: str, action: str, order: Mapping[str, object]) -> "Session":
        from gpumarket.client.session import Session

        return Session(self.caller.address, f"/v1/jobs/{segment(job_id)}/{action}", order)

    def wallet(self) -> shapes.WalletJson:
        return cast(shapes.WalletJson, self._call("GET", "/v1/wallet"))

    def set_address(self, address: str) -> shapes.WalletJson:
        return cast(shapes.WalletJson, self._call("PUT", "/v1/wallet/address", {"address": address}))

    def withdraw(self, usd: str | None = None, key: str | None = None) -> shapes.WithdrawalJson:
        return cast(
            shapes.WithdrawalJson, self._call("POST", "/v1/wallet/withdrawals", {"usd": usd}, key=key)
        )

    def order_pass(self, usd: str) -> shapes.PassOrderJson:
        return cast(shapes.PassOrderJson, self._call("POST", "/v1/wallet/pass-orders", {"usd": usd}))

    def invite(self, order: shapes.InviteOrderJson) -> shapes.InviteJson:
        return cast(shapes.InviteJson, self._call("POST", "/v1/invites", order))

    def members(self) -> list[shapes.MemberJson]:
        return cast(list[shapes.MemberJson], self._call("GET", "/v1/members"))

    def set_cap(self, name: str, max_cards: int | None) -> shapes.MemberJson:
        path = f"/v1/members/{segment(name)}/cap"
        return cast(shapes.MemberJson, self._call("PUT", path, {"max_cards": max_cards}))

    def revoke(self, name: str) -> shapes.MemberJson:
        return cast(shapes.MemberJson, self._call("DELETE", f"/v1/members/{segment(name)}"))

    def blocked(self) -> list[str]:
        return cast(list[str], self._call("GET", "/v1/blocks"))

    def set_blocked(self, key: str, is_blocked: bool) -> shapes.BlockJson:
        return cast(
            shapes.BlockJson, self._call("PUT" if is_blocked else "DELETE", f"/v1/blocks/{segment(key)}")
        )


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"?limit={limit}"
