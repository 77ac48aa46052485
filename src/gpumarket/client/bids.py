"""Blocking calls for bids and the node's budget."""

from typing import cast

from gpumarket.client.client import Client
from gpumarket.client.transport.caller import segment
from gpumarket.schema.bids import BidChangeJson, BidJson, BidOrderJson, BudgetJson


class BidClient(Client):
    def place(self, order: BidOrderJson, key: str | None = None) -> BidJson:
        return cast(BidJson, self._call("POST", "/v1/bids", order, key=key, timeout_s=None))

    def bids(self, limit: int | None = None) -> list[BidJson]:
        return cast(list[BidJson], self._call("GET", "/v1/bids" + (f"?limit={limit}" if limit else "")))

    def bid(self, bid_id: str) -> BidJson:
        return cast(BidJson, self._call("GET", f"/v1/bids/{segment(bid_id)}"))

    def change_bid(self, bid_id: str, changes: BidChangeJson) -> BidJson:
        return cast(BidJson, self._call("PATCH", f"/v1/bids/{segment(bid_id)}", changes))

    def cancel_bid(self, bid_id: str, leave: bool = False) -> BidJson:
        return cast(BidJson, self._call("DELETE", f"/v1/bids/{segment(bid_id)}" + "?leave=true" * leave))

    def budget(self) -> BudgetJson:
        return cast(BudgetJson, self._call("GET", "/v1/budget"))

    def set_budget(self, daily_usd: str | None) -> BudgetJson:
        return cast(BudgetJson, self._call("PUT", "/v1/budget", {"daily_usd": daily_usd}))
