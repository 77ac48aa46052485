import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.lease.end import End, Reason
from gpumarket.lease.meter import STALL_MS, Meter
from gpumarket.lease.voucher import Voucher
from gpumarket.records.errors import BadInput
from gpumarket.records.record import Record
from tests.support.records import BUYER, NOW, SELLER, agreement

DEAL = agreement(term_ms=60_000)


def voucher(signer=BUYER, **changes):
    body = {**Voucher.write(BUYER, DEAL, 10_000, NOW).record.to_json(), **changes, "sigs": []}
    return Record.read(body).signed_by(signer).to_json()


def test_a_voucher_is_worth_its_total_time_rounded_down():
    assert Voucher.write(BUYER, agreement("0.35"), 10_000, NOW).record.body["usd"] == "0.000972"
    assert Voucher.verified(voucher(), DEAL).ms == 10_000


@pytest.mark.parametrize(
    "bad",
    [
        voucher(usd="0.009999"),
        voucher(usd="0.010001"),
        voucher(ms=60_001, usd="0.060001"),
        voucher(lease=agreement(nonce="other").id),
        voucher(payee=BUYER.key),
        voucher(padding="x" * 2000),
        voucher(SELLER),
        None,
    ],
)
def test_a_voucher_is_recomputed_and_never_believed(bad):
    with pytest.raises(BadInput, match="voucher"):
        Voucher.verified(bad, DEAL)


def test_nobody_can_end_a_lease_in_the_others_name():
    end = End.write(BUYER, DEAL, Reason.RELEASED, 0, NOW).record.to_json()
    with pytest.raises(BadInput):
        End.verified(end, DEAL, SELLER.key)


@given(st.decimals("0.01", 500, places=6), st.integers(1, 10**7))
def test_a_budget_buys_all_the_time_that_it_can_and_no_more(usd, budget):
    deal = agreement(str(usd), budget=budget)
    assert deal.value(deal.cap_ms) <= budget < deal.value(deal.cap_ms + 1)


def test_the_meter_leaves_out_a_stall_and_doubts_what_follows_until_the_buyer_speaks():
    meter = Meter(0, 0)
    for steady_ms in (1000, 1001 + STALL_MS, 3001 + STALL_MS):
        meter.advance(steady_ms, 10**9)
    assert meter.served_ms == 1000
    meter.confirm()
    assert meter.served_ms == 3000
