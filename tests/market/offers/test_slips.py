import pytest

from gpumarket.market.offers.slips import slips_in
from gpumarket.records.jsontext import dump_json
from sim.market import offer


@pytest.mark.parametrize(
    ("written", "told"),
    [
        ({"gpu": {"Count": 2}}, '"gpu.count"?'),
        ({"compute": {"gpu": {"vram_gb": 24}}}, '"compute.gpu.vram_mb"? It is in MiB.'),
        ({"Stock": "out_of_stock"}, '"stock"?'),
        ({"gpu": {"range": {"price": {"ammount": 1}}}}, '"gpu.range.price.amount"?'),
        ({"storage": [{"size-gb": 1}]}, '"storage.size_gb"?'),
        ({"vram_mb": 24576}, '"gpu.vram_mb"?'),
    ],
)
def test_a_slip_is_named_with_the_key_that_was_meant(written, told):
    (slip,) = slips_in(written)
    assert slip.endswith(f"Did you mean {told}")


def test_keys_of_a_sellers_own_are_no_slips():
    assert not [
        *slips_in(
            {**offer(cards=2), "room": "attic", "labels": {"Count": 1}, "storage": 5, "description": ""}
        )
    ]


def test_sell_warns_of_a_slip_and_shows_the_price_after_the_hubs_fee(daemon, tmp_path):
    node = daemon().hub_up("--fee-bps", 250)
    (path := tmp_path / "offer.json").write_text(dump_json({**offer("H100", "2", Count=2), "name": "a"}))
    told = node.up("--hub", node.hub["url"]).run("sell", "--offer", path).stderr
    assert 'offer "a": "gpu.Count" is no key' in told and "You get  1.95 an hour" in told
    assert '"gpu.count"' in node.run("search", "--from", path).stderr
