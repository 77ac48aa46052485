"""What the client refuses or works out before it calls anything."""

import inspect
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest

import gpumarket
from gpumarket import AsyncMarket, BadInput, CannotDo, Market
from gpumarket.client import keywords
from gpumarket.client.transport.address import Address
from gpumarket.schema.orders import BidChangeJson, BidOrderJson, RunJson


def answered_by(handler, **more):
    return Market("http://node.invalid", "token", transport=httpx.MockTransport(handler), **more)


@pytest.mark.parametrize(
    ("order", "told"),
    [
        ({"max_prize": "4"}, '"max_prize" is not a known keyword. Did you mean "max_price"'),
        ({"buget": None}, 'Did you mean "budget"'),
        ({"duration": "2h"}, 'Did you mean "term"'),
        ({"image": "python"}, "These are: gpu, count"),
        ({"max_price": 0.3}, 'max_price: 0.3 is a float, which cannot hold money exactly. Write "0.3"'),
        ({"max_price": ""}, "max_price"),
        ({"max_price": "4 EUR"}, '"4 EUR" is not an amount'),
        ({"budget": False}, "budget"),
        ({"budget": Decimal("NaN")}, "budget"),
        ({"budget": -1}, "budget"),
        ({"term": 3600}, "like 90s"),
        ({"term": "2 fortnights"}, '"2 fortnights" is not a duration'),
        ({"vram": 80}, "like 24GB"),
        ({"count": 1.5}, "count: it is 1.5"),
        ({"count": "2"}, "count is"),
        ({"gpu": []}, "at least one model"),
        ({"affinities": "compute.gflops~1000"}, "compute.gflops~1000"),
        ({"key": ""}, "key"),
    ],
)
def test_what_is_not_understood_is_refused_before_any_call(order, told):
    with pytest.raises(BadInput, match=told):
        answered_by(pytest.fail).rent(**order)


def test_friendly_units_become_exact_numbers():
    asked = {"gpu": "H100", "vram": "80GB", "disk": "1.5GB", "term": timedelta(hours=2), "count": None}
    assert keywords.order_of({**asked, "max_price": Decimal("1E+1"), "budget": "$0.1"}, keywords.Rent) == {
        "gpu": ["H100"],
        "vram_mb": 81_920,
        "disk_gb": 2,
        "term_ms": 7_200_000,
        "max_price": "10.000000",
        "budget": "0.100000",
    }


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(keywords.Run, RunJson), (keywords.Bid, BidOrderJson), (keywords.Change, BidChangeJson)],
)
def test_every_field_of_an_order_has_a_keyword(ours, theirs):
    fields = keywords.translated(dict.fromkeys(ours.__annotations__), ours).keys() - {"key"}
    assert fields == theirs.__annotations__.keys()


def test_both_clients_have_the_same_calls():
    def calls(kind):
        return {name: inspect.getdoc(getattr(kind, name)) for name in dir(kind) if not name.startswith("_")}

    ours, theirs = calls(Market), calls(AsyncMarket)
    assert ours.pop("close") == theirs.pop("aclose")
    assert ours == theirs


def test_the_client_imports_nothing_of_a_node_and_a_node_nothing_of_it():
    script = """import sys, gpumarket
assert not [name for name in sys.modules if name.startswith("gpumarket.")]
from gpumarket import *
print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "gpumarket.client.async_market" in loaded
    assert not loaded & {"libp2p", "fastapi", "pydantic", "typer", "websockets", "gpumarket.node"}
    assert not hasattr(gpumarket, "Client")


def test_it_gives_up_after_its_patience_and_names_the_key():
    now, keys = [0.0], set()

    def hang_up(request):
        keys.add(request.headers["idempotency-key"])
        raise httpx.ReadError("reset")

    market = answered_by(hang_up, patience="10m", clock=lambda: sum(now), sleep=now.append)
    with pytest.raises(CannotDo) as caught:
        market.rent()
    (key,) = keys
    assert f'key="{key}"' in str(caught.value)
    assert 600 <= sum(now) <= 602


def test_a_node_that_was_never_there_is_not_waited_for():
    def refuse(_):
        raise httpx.ConnectError("refused")

    with pytest.raises(CannotDo, match=r"no node answers at http://node\.invalid"):
        answered_by(refuse, sleep=pytest.fail).leases()


def test_what_is_given_comes_before_the_environment(monkeypatch, tmp_path):
    (tmp_path / "api.json").write_text('{"url": "http://127.0.0.1:1", "token": "own"}')
    monkeypatch.setenv("GPUMARKET_HOME", str(tmp_path))
    monkeypatch.setenv("GPUMARKET_TOKEN", "named")
    assert Address.find(None, None, None) == Address("http://127.0.0.1:1", "named")
    monkeypatch.setenv("GPUMARKET_URL", "https://node.invalid/gpu/")
    assert Address.find(None, None, None) == Address("https://node.invalid/gpu", "named")
    assert Address.find(None, None, tmp_path) == Address("http://127.0.0.1:1", "own", str(tmp_path))


def test_plain_http_to_another_machine_is_warned_of():
    with pytest.warns(UserWarning, match="plain HTTP"):
        Market("http://node.invalid", "token").close()
    assert not any(Address(url, "").warning for url in ("https://a", "http://[::1]:1", "http://localhost"))
