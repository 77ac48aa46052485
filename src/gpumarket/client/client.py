"""A blocking client of one node's API."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Self, cast
from urllib.parse import quote, urlencode

import httpx

from gpumarket.client import shapes
from gpumarket.client.home import Home
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import dump_json

_TIMEOUT_S = 30.0


class Client:
    def __init__(self, url: str, token: str, where: str | None = None) -> None:
        self._where = where or url
        self._http = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            trust_env=False,  # A proxy from the environment must never see the token.
            verify=url.startswith("https:"),  # Loading certificates takes longer than any call.
        )

    @classmethod
    def of(cls, home: Home) -> Self:
        try:
            found = json.loads(home.api_file.read_bytes())
            return cls(found["url"], found["token"], str(home.path))
        except PermissionError:
            raise CannotDo("not_permitted", f"{home.api_file} belongs to another user.") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise _no_node(str(home.path)) from None

    def close(self) -> None:
        self._http.close()

    def status(self, timeout_s: float = _TIMEOUT_S) -> shapes.StatusJson:
        return cast(shapes.StatusJson, self._call("GET", "/v1/status", timeout_s=timeout_s))

    def search(self, request: shapes.RequestJson) -> list[shapes.MatchJson]:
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
        return cast(list[shapes.OfferJson], self._call("POST", "/v1/offers", order))

    def unsell(self, offer_id: str | None = None) -> list[shapes.OfferJson]:
        path = "/v1/offers" if offer_id is None else f"/v1/offers/{_segment(offer_id)}"
        return cast(list[shapes.OfferJson], self._call("DELETE", path))

    def rent(self, request: shapes.RequestJson, key: str | None = None) -> shapes.LeaseJson:
        # No time limit: the node ends the attempt itself, and giving up here would leave a lease unseen.
        return cast(shapes.LeaseJson, self._call("POST", "/v1/leases", request, key=key, timeout_s=None))

    def leases(self, limit: int | None = None) -> list[shapes.LeaseJson]:
        return cast(list[shapes.LeaseJson], self._call("GET", "/v1/leases" + _limit(limit)))

    def lease(self, lease_id: str) -> shapes.LeaseJson:
        return cast(shapes.LeaseJson, self._call("GET", f"/v1/leases/{_segment(lease_id)}"))

    def release(self, lease_id: str) -> shapes.LeaseJson:
        return cast(shapes.LeaseJson, self._call("DELETE", f"/v1/leases/{_segment(lease_id)}"))

    def ledger(self, limit: int | None = None) -> shapes.LedgerJson:
        return cast(shapes.LedgerJson, self._call("GET", "/v1/ledger" + _limit(limit)))

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        key: str | None = None,
        timeout_s: float | None = _TIMEOUT_S,
    ) -> Any:
        headers = {"content-type": "application/json", **({"idempotency-key": key} if key else {})}
        content = None if body is None else dump_json(body, ascii_only=True)
        try:
            response = self._http.request(method, path, content=content, headers=headers, timeout=timeout_s)
            answer = json.loads(response.content, parse_float=Decimal)
            if response.is_success:
                return answer
            code, detail = answer["code"], answer["detail"]
        except (httpx.ConnectError, ValueError, LookupError, TypeError):
            raise _no_node(self._where) from None
        except httpx.TransportError as error:
            cause = "did not answer in time" if isinstance(error, httpx.TimeoutException) else "hung up"
            raise CannotDo("no_answer", f"the node of {self._where} {cause}. See its node.log.") from None
        if response.status_code in (400, 413, 422):
            raise BadInput(detail, code)
        # After a crash, another node may have been given the port that api.json still names.
        raise _no_node(self._where) if response.status_code == 401 else CannotDo(code, detail)


def _no_node(where: str) -> CannotDo:
    return CannotDo("no_node", f"no node is running for {where}. Start one with `gpumarket up`.")


def _segment(text: str) -> str:
    if not text:
        raise BadInput("the id is empty.")
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"?limit={limit}"
