from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from pydantic import TypeAdapter

from gpumarket.schema.market import LeaseJson, MatchJson
from gpumarket.schema.money import LedgerJson
from gpumarket.schema.status import StatusJson
from sim.market import offer
from tests.support.daemons import wait_for


@pytest.fixture(scope="module")
def api(shared_daemon):
    seller = shared_daemon("seller").up()
    seller.sell(offer(cards=8))
    with shared_daemon("buyer").up(peer=seller).http() as client:
        wait_for(lambda: client.post("/v1/search").json())
        yield client


@pytest.mark.parametrize("header", [{}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xff"}])
def test_every_v1_route_needs_the_token(api, header):
    with httpx.Client(base_url=api.base_url, headers=header, trust_env=False) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        routes = [(path, method) for path in paths for method in paths[path] if path.startswith("/v1")]
        assert routes
        for path, method in routes:
            response = stranger.request(method, path)
            assert (response.status_code, response.json()["code"]) == (401, "unauthorized"), path


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "told"),
    [
        ("POST", "/v1/leases", b'{"max_prize": "1"}', 400, "bad_input", 'Did you mean "max_price"'),
        ("POST", "/v1/leases", b'{"count": true}', 400, "bad_input", "count is true"),
        ("POST", "/v1/leases", b'{"max_price": "cheap"}', 400, "bad_input", "max_price"),
        ("POST", "/v1/leases", b'{"budget": 0}', 400, "bad_input", "budget"),
        ("POST", "/v1/leases", b'{"max_price": 0.359999}', 409, "no_match", "match"),
        ("POST", "/v1/search", b"{", 400, "bad_input", "not JSON"),
        ("POST", "/v1/search", b"[]", 400, "bad_input", "must be an object"),
        ("POST", "/v1/search", b"[" * 10**5, 400, "bad_input", "nested"),
        ("POST", "/v1/search", b" " * (2**22 + 1), 413, "too_large", "bytes"),
        ("POST", "/v1/offers", b'{"offers": {"name": "x"}}', 400, "bad_input", "no card"),
        ("GET", "/v1/leases?limit=0", b"", 400, "bad_input", "limit"),
        ("DELETE", "/v1/leases/ffffffffffff", b"", 404, "not_found", "no lease"),
        ("DELETE", "/v1/leases/%25", b"", 400, "bad_input", "not a lease"),
        ("POST", "/v1/leases", b'{"max_price": null}', 400, "bad_input", "max_price is null"),
        ("POST", "/v1/bids", b'{"budget": ""}', 400, "bad_input", "budget"),
        ("POST", "/v1/tokens", b'{"name": "a", "scopes": ["buy"], "budget": null}', 400, "bad_input", "null"),
        ("PUT", "/v1/members/a/cap", b"{}", 400, "bad_input", "max_cards is missing"),
        ("POST", "/v1/pause", b'{"card": 1}', 400, "bad_input", "takes no body"),
        ("GET", "/v1/leases?limt=1", b"", 400, "bad_input", 'Did you mean "limit"'),
        ("GET", "/v1/leases?limit=", b"", 400, "bad_input", "limit"),
        ("GET", "/v1/leases?limit=1&limit=9", b"", 400, "bad_input", "once"),
        ("GET", "/v1/events?kinds=leases", b"", 400, "bad_input", 'Did you mean "lease"'),
        ("GET", "/v1/nothing", b"", 404, "not_found", ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_is_a_problem_with_a_stable_code(api, method, path, body, status, code, told):
    response = api.request(method, path, content=body)
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status_code, response.json()["status"], response.json()["code"]) == (
        status,
        status,
        code,
    )
    assert told in response.json()["detail"]


def test_posts_with_one_idempotency_key_make_one_lease(api):
    def rent(body):
        return api.post("/v1/leases", json=body, headers={"idempotency-key": "once"})

    with ThreadPoolExecutor(8) as pool:
        (lease_id,) = {response.json()["id"] for response in pool.map(rent, [{"gpu": ["4090"]}] * 8)}
    assert rent({"count": 2}).status_code == 422
    assert api.delete(f"/v1/leases/{lease_id}").json() == api.delete(f"/v1/leases/{lease_id}").json()
    for method, path, shape in [
        ("GET", "/v1/status", StatusJson),
        ("POST", "/v1/search", list[MatchJson]),
        ("GET", "/v1/leases", list[LeaseJson]),
        ("GET", "/v1/ledger", LedgerJson),
    ]:
        answer = api.request(method, path).json()
        assert answer and TypeAdapter(shape).validate_python(answer, strict=True) == answer


def test_a_request_that_breaks_the_http_server_stops_only_its_connection(api):
    upgrade = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "x"}
    with suppress(httpx.TransportError):
        httpx.get(api.base_url, headers=upgrade, trust_env=False)
    assert api.get("/v1/status").status_code == 200
