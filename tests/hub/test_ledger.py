"""The hub's calls, one at a time, on a clock that the test sets. Each test runs on SQLite and on PostgreSQL."""

from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpumarket.hub import holds
from gpumarket.hub.audit import audit, audit_rows
from gpumarket.hub.books import Books
from gpumarket.hub.database import Sqlite
from gpumarket.hub.hub import Hub
from gpumarket.hub.routes import MAX_BODY_BYTES
from gpumarket.lease.agreement import MAX_OWN_BYTES, MAX_OWN_DEPTH, Agreement
from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.hub_record import CashOut, HubTerms
from gpumarket.lease.hub.payout import write_payee, write_withdrawal
from gpumarket.lease.hub.receipt import Receipt
from gpumarket.lease.hub.seller_statement import SellerStatement
from gpumarket.lease.reliability import HALF_LIFE_MS
from gpumarket.lease.voucher import Voucher
from gpumarket.ports.hub import MAX_BATCH, Call
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.money import read_usd
from gpumarket.records.record import Record
from gpumarket.records.units import HOUR_MS
from gpumarket.store.database import StoreError
from tests.support.records import BUYER, HUB, NOW, SELLER, STRANGER, agreement


class Desk:
    """A lease here costs a micro-dollar a millisecond, unless the test says otherwise."""

    def __init__(self, sql, funds=10_000_000, **terms):
        self.now = NOW
        self.sql = sql
        self.hub = Hub(Books(self.sql, HUB, SimpleNamespace(now_ms=lambda: self.now), HubTerms(**terms)))
        self.grant = self.hub.passes.credit(BUYER.key, funds, "first")

    def open(self, revocable=True, **more):
        lease = agreement(**{"hub": HUB.key, "now": self.now, **more})
        if not revocable:  # As a buyer of 0.1.0 writes it.
            written = {name: value for name, value in lease.record.to_json().items() if name != "revocable"}
            lease = Agreement.read(Record.read({**written, "sigs": []}).signed_by(BUYER))
        self.hub.answer(Call.HOLD, lease.record.signed_by(SELLER).to_json())
        return lease

    def redeem(self, lease, total_ms=None, end=None, **more):
        claim = {"voucher": total_ms and voucher(lease, total_ms), **more}
        if end:
            claim["end"] = End.write(SELLER, lease, *end, NOW).record.to_json()
        return self.hub.answer(Call.REDEEM, claim)

    def has(self, who):
        account = self.hub.answer(Call.ACCOUNT, who.key)
        assert self.audit().problems == []
        return read_usd(account["balanceUsd"]), read_usd(account["heldUsd"])

    def audit(self, names=None):
        return audit_of(self.sql, names)

    def require_append_only(self, statement):
        with pytest.raises(StoreError) as refused, self.sql.atomic():
            self.sql.write(statement)
        assert "append-only" in getattr(refused.value, "cause", str(refused.value))

    def lapse(self):
        self.now += 2 * HOUR_MS
        self.hub.holds.lapse(HOUR_MS)

    def refusal(self, call, argument):
        before = self.sql.value("SELECT sum(amount) FROM transfers")
        try:
            code = self.hub.answer(call, argument)["code"]
        except (BadInput, CannotDo) as error:
            code = error.code
        assert self.sql.value("SELECT sum(amount) FROM transfers") == before
        return code


def audit_of(sql, names=None):
    if isinstance(sql, Sqlite):
        return audit(sql.connection, names)
    with sql.scanning() as scan:
        return audit_rows(scan, names)


def voucher(lease, total_ms, signer=BUYER, **changes):
    written = Voucher.write(BUYER, lease, total_ms, NOW).record.to_json()
    return Record.read({**written, **changes, "sigs": []}).signed_by(signer).to_json()


@pytest.fixture
def desk(empty):
    return Desk(empty())


def test_a_hold_takes_an_hours_rent_once_and_moves_on_with_each_redemption(desk):
    lease = desk.open()
    desk.open()
    assert desk.has(BUYER) == (6_400_000, 3_600_000)
    desk.now += 10_000
    answer = desk.redeem(lease, 10_000)
    hold, receipt = Hold.verified(answer["hold"], lease), Receipt.verified(answer["receipt"], lease)
    assert (hold.covers, hold.serve_for_ms, hold.redeem_by_ms) == (3_610_000, HOUR_MS, desk.now + 5_400_000)
    assert (receipt.status, receipt.total) == ("accepted", 10_000)
    assert (desk.has(BUYER), desk.has(SELLER)) == ((6_390_000, 3_600_000), (10_000, 0))


def test_a_lease_is_read_once_while_its_hold_is_open_and_not_kept_after(desk):
    lease, rows = desk.open(), desk.hub.holds.rows
    kept = rows.get(lease.id).agreement
    assert rows.get(lease.id).agreement is kept
    desk.redeem(lease, end=(Reason.RELEASED, 0))
    assert kept is not rows.get(lease.id).agreement is not rows.get(lease.id).agreement


def test_a_hold_stays_within_the_budget(desk):
    lease = desk.open(budget=5000)
    desk.now += 4000
    desk.redeem(lease, 4000)
    assert desk.has(BUYER) == (9_995_000, 1000)


def test_a_bad_voucher_is_refused_with_its_code_and_moves_nothing(desk):
    lease = desk.open(term_ms=60_000)
    desk.now += 60_000
    assert desk.hub.answer(Call.REDEEM, voucher(lease, 20_000))["accepted"] == {
        "ms": 20_000,
        "usd": "0.020000",
    }
    cases = [
        ("replayed", voucher(lease, 20_000)),
        ("stale", voucher(lease, 10_000)),
        ("forged", voucher(lease, 30_000, SELLER)),
        ("forged", {**voucher(lease, 25_000), "ms": 30_000, "usd": "0.030000"}),
        ("forged", {**voucher(lease, 30_000), "sigs": []}),
        ("forged", voucher(lease, 30_000, payee=STRANGER.key)),
        ("overstated", voucher(lease, 30_000, usd="0.030001")),
        ("overstated", voucher(lease, 60_001)),
        ("unknown_lease", voucher(agreement(hub=STRANGER.key), 30_000)),
        ("bad_input", {"end": End.write(STRANGER, lease, Reason.RELEASED, 0, NOW).record.to_json()}),
        *(
            ("bad_input", junk)
            for junk in ({}, "text", {"voucher": []}, voucher(lease, 30_000, pad="x" * 3000))
        ),
    ]
    assert [desk.refusal(Call.REDEEM, claim) for _, claim in cases] == [code for code, _ in cases]


def test_a_bad_voucher_spoils_no_other_in_its_list(desk):
    lease = desk.open()
    desk.now += 9000
    answers = desk.hub.answer(
        Call.REDEEM, [7, voucher(lease, 9000, SELLER), voucher(lease, 5000), voucher(lease, 5000)]
    )
    assert [answer.get("code") for answer in answers] == ["bad_input", "forged", None, "replayed"]
    assert answers[3]["receipt"] == answers[2]
    assert desk.refusal(Call.REDEEM, [{}] * 257) == "too_large"


def test_a_bad_lease_is_refused_with_its_code_and_holds_nothing(desk):
    def signed(signer=SELLER, **more):
        return agreement(**{"hub": HUB.key, **more}).record.signed_by(signer).to_json()

    cases = [
        ("wrong_hub", signed(hub=STRANGER.key)),
        ("wrong_hub", signed(hub=None)),
        ("forged", signed(STRANGER)),
        ("forged", {**signed(), "usdPerHour": "9.000000"}),
        ("stale", signed(now=NOW - HOUR_MS)),
        ("insufficient_funds", signed(usd="10.000001")),
        ("bad_input", desk.grant.to_json()),
    ]
    assert [desk.refusal(Call.HOLD, lease) for _, lease in cases] == [code for code, _ in cases]


def test_prepaid_time_is_held_but_paid_no_faster_than_it_passes_and_no_further_than_the_end(desk):
    lease = desk.open()
    desk.now += 1000
    assert desk.redeem(lease, 2 * HOUR_MS)["receipt"]["status"] == "partial"
    assert (desk.has(SELLER), desk.has(BUYER)) == ((1000, 0), (2_800_000, 7_199_000))
    desk.now += HOUR_MS
    desk.redeem(lease, 2 * HOUR_MS, servedMs=3000)
    assert desk.has(SELLER) == (3000, 0)
    desk.redeem(lease, 2 * HOUR_MS, end=(Reason.RECLAIMED, 5000))
    desk.redeem(lease, 2 * HOUR_MS, end=(Reason.RECLAIMED, 9000))
    assert (desk.has(SELLER), desk.has(BUYER)) == ((5000, 0), (9_995_000, 0))


def test_what_was_served_stays_held_after_the_end_for_a_voucher_that_comes_late(desk):
    lease = desk.open()
    desk.now += 30_000
    assert desk.redeem(lease, 20_000, end=(Reason.UNPAID, 30_000))["hold"]["closed"]
    assert desk.has(BUYER) == (9_970_000, 10_000)
    assert desk.hub.answer(Call.PAYER, BUYER.key)["unpaid"] == 1
    assert desk.redeem(lease, 30_000)["hold"]["closed"]
    assert (desk.has(BUYER), desk.hub.answer(Call.PAYER, BUYER.key)["unpaid"]) == ((9_970_000, 0), 0)


def test_after_the_buyers_end_a_seller_cannot_keep_the_hold_alive_by_redeeming_drop_by_drop(desk):
    lease = desk.open(revocable=False)
    desk.hub.answer(Call.REDEEM, {"end": End.write(BUYER, lease, Reason.LOST, 0, NOW).record.to_json()})
    desk.now += HOUR_MS
    hold = Hold.verified(desk.redeem(lease, 10_000, servedMs=1)["hold"], lease)
    assert (hold.covers, hold.redeem_by_ms, hold.closed) == (3_600_000, NOW + 5_400_000, False)
    desk.redeem(lease, 10_000)
    assert desk.has(SELLER) == (10_000, 0)  # The buyer's end takes nothing from the seller.


def test_the_largest_claims_that_a_seller_accepts_fit_into_one_call():
    lease, deep = agreement(), []
    for _ in range(MAX_OWN_DEPTH):
        deep = [deep]
    for padding in (deep, "\x01" * 400):
        with pytest.raises(BadInput):
            Voucher.verified(voucher(lease, 1, pad=padding), lease)
    assert MAX_BATCH * (2 * MAX_OWN_BYTES + 100) < MAX_BODY_BYTES


def test_a_hold_lapses_only_after_the_hub_has_been_there_to_redeem_it(desk):
    desk.open()
    desk.now += 9 * HOUR_MS
    desk.hub.holds.lapse(HOUR_MS // 4)
    assert desk.has(BUYER)[1] == 3_600_000
    desk.hub.holds.lapse(1)
    assert desk.has(BUYER) == (10_000_000, 0)


def test_after_a_lapse_a_voucher_is_paid_only_from_what_no_other_lease_holds(empty):
    desk = Desk(empty(), 3_601_000)
    late = desk.open()
    desk.lapse()
    desk.open()
    assert desk.redeem(late, 50_000)["receipt"]["status"] == "cap-exceeded"
    assert (desk.has(SELLER), desk.has(BUYER)) == ((1000, 0), (0, 3_600_000))


def test_an_end_that_overtakes_its_lease_keeps_a_hold_from_opening(desk):
    lease = agreement(hub=HUB.key)
    assert Hold.verified(desk.redeem(lease, end=(Reason.FAILED, 0))["hold"], lease).closed
    assert desk.refusal(Call.HOLD, lease.record.signed_by(SELLER).to_json()) == "closed"


def test_only_the_latest_ends_without_a_lease_are_kept(desk, monkeypatch):
    monkeypatch.setattr(holds, "_MAX_FORESTALLED", 2)
    leases = [agreement(hub=HUB.key, nonce=str(number)) for number in range(5)]
    for lease in leases:
        desk.redeem(lease, end=(Reason.FAILED, 0))
    desk.hub.holds.forget_old_ends()
    assert {*desk.sql.column("SELECT lease FROM forestalled")} == {lease.id for lease in leases[3:]}


def test_earnings_are_told_for_ones_own_leases_whatever_else_is_asked_about(desk):
    lease = desk.open()
    desk.now += 5000
    desk.redeem(lease, 5000)
    asked = [lease.id, "\0", "\ud800", "a\"'{,}?", "é"]
    told = [desk.hub.answer(Call.EARNINGS, {"payee": who.key, "leases": asked}) for who in (SELLER, BUYER)]
    assert [(each["earnedUsd"], each["paidUsd"]) for each in told] == [
        ("0.005000", {lease.id: "0.005000"}),
        ("0.000000", {}),
    ]


def test_a_strangers_end_keeps_no_hold_from_opening(desk):
    end = End.write(STRANGER, agreement(hub=HUB.key), Reason.FAILED, 0, NOW)
    desk.hub.answer(Call.REDEEM, {"end": end.record.to_json()})
    desk.open()
    assert desk.has(BUYER)[1] == 3_600_000


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 10_000),
    st.integers(1, 9_999_999),
    st.lists(st.integers(1, HOUR_MS), min_size=1, max_size=6),
)
def test_the_fee_and_the_pay_depend_on_the_total_alone(empty, fee_bps, rate, totals_ms):
    desk = Desk(empty(), 20_000_000, fee_bps=fee_bps)
    lease = desk.open(usd=f"{rate}e-6")
    desk.now += HOUR_MS
    for total_ms in totals_ms:
        desk.redeem(lease, total_ms)
    desk.redeem(lease, end=(Reason.RELEASED, max(totals_ms)))
    total = max(totals_ms) * rate // HOUR_MS
    assert (desk.has(BUYER), desk.has(SELLER)) == (
        (20_000_000 - total, 0),
        (total - total * fee_bps // 10_000, 0),
    )


def test_standing_counts_only_leases_on_which_money_moved(desk):
    ends = [
        (Reason.RELEASED, 1000),
        (Reason.TERM, 1000),
        (Reason.RECLAIMED, 1000),
        (Reason.RELEASED, 0),
        None,
    ]
    for number, end in enumerate(ends):
        lease = desk.open(usd="0.36", nonce=str(number))
        desk.now += 1000
        desk.redeem(lease, 1000, end)
    desk.lapse()
    assert desk.hub.answer(Call.STANDINGS, {"keys": [SELLER.key, STRANGER.key]}) == {
        SELLER.key: {"finished": 2, "dropped": 2, "buyers": 1},
        STRANGER.key: {"finished": 0, "dropped": 0, "buyers": 0},
    }


def test_a_grant_or_a_collection_is_made_once_for_each_reference(empty):
    desk = Desk(empty(), fee_bps=1000)
    assert desk.hub.passes.credit(BUYER.key, 10_000_000, "first") == desk.grant
    with pytest.raises(BadInput, match="another grant"):
        desk.hub.passes.credit(BUYER.key, 5, "first")
    lease = desk.open()
    desk.now += 5000
    desk.redeem(lease, 5000)
    assert desk.hub.passes.collect(STRANGER.key, "a") == desk.hub.passes.collect(STRANGER.key, "a")
    assert desk.has(STRANGER) == (500, 0)
    with pytest.raises(BadInput, match="another grant"):
        desk.hub.passes.collect(SELLER.key, "a")
    assert desk.hub.answer(Call.PASS, desk.grant.id)["spentUsd"] == "0.005000"


def test_credit_never_leaves_a_hub_that_pays_none_out(empty):
    desk = Desk(empty(), cash_out=CashOut.NONE)
    assert (
        desk.refusal(Call.REGISTER, write_payee(BUYER, HUB.key, "0x" + "a" * 40, NOW).to_json())
        == "wrong_kind"
    )
    assert (
        desk.refusal(Call.WITHDRAW, write_withdrawal(BUYER, HUB.key, 10**6, "n", NOW).to_json())
        == "wrong_kind"
    )


@pytest.mark.parametrize("statement", ["UPDATE transfers SET amount = 1", "DELETE FROM transfers"])
def test_the_ledger_is_append_only(desk, statement):
    desk.require_append_only(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE accounts SET balance = balance + 1 WHERE pocket = 'free'",
        "INSERT INTO transfers SELECT 99, 0, why, subject, source, target, 1, NULL FROM transfers WHERE why = 'rent'",
        "UPDATE passes SET record = replace(record, '10.000000', '11.000000')",
        "INSERT INTO passes SELECT 99, 'a', 'b', payer, amount, record FROM passes",
        "UPDATE holds SET voucher = replace(voucher, '5000', '6000')",
        "UPDATE holds SET receipt = NULL",
        "UPDATE holds SET voucher = NULL",
        "UPDATE holds SET covers = covers + 1",
        "UPDATE leases SET record = '{'",
        "DELETE FROM holds",
    ],
)
def test_the_audit_finds_tampering(desk, statement):
    lease = desk.open()
    desk.now += 5000
    desk.redeem(lease, 5000)
    with desk.sql.atomic():
        desk.sql.write(statement)
    assert desk.audit().problems


def test_a_running_lease_adds_three_rows_a_day_and_none_can_shrink(empty):
    desk = Desk(empty(), funds=10**9, fee_bps=100)
    lease = desk.open()
    for step in range(1, 289):
        desk.now += 600_000
        desk.redeem(lease, step * 600_000)
    assert desk.sql.value("SELECT count(*) FROM transfers") == 1 + 3 * 3  # Its two days touch three dates.
    assert desk.has(SELLER) == (288 * 594_000, 0)
    for change in ("amount = amount - 1", "amount = amount + 1, target = source"):
        desk.require_append_only(f"UPDATE transfers SET {change} WHERE why = 'rent'")


def buyers_end(desk, lease, most_ms=0):
    end = End.write(BUYER, lease, Reason.RELEASED, most_ms, NOW)
    return desk.hub.answer(Call.REDEEM, {"end": end.record.to_json()})


def test_a_revocable_hold_takes_an_hour_and_promises_a_credit_window_until_a_voucher_comes(desk):
    lease = desk.open()
    hold = Hold.verified(desk.hub.answer(Call.HOLD, lease.record.signed_by(SELLER).to_json()), lease)
    assert (hold.covers, desk.has(BUYER)) == (120_000, (6_400_000, 3_600_000))
    desk.now += 10
    assert Hold.verified(desk.redeem(lease, 10)["hold"], lease).covers == 3_600_010
    assert not Hold.verified(buyers_end(desk, lease)["hold"], lease).closed
    assert desk.has(BUYER) == (6_399_990, 3_600_000)


@pytest.mark.parametrize("sellers_end", [None, (Reason.RELEASED, HOUR_MS)])
@pytest.mark.parametrize("most_ms", [0, 5000])
def test_its_buyer_takes_back_all_that_it_will_not_sign_for(desk, sellers_end, most_ms):
    lease = desk.open()
    if sellers_end:
        desk.redeem(lease, end=sellers_end)
    assert Hold.verified(buyers_end(desk, lease, most_ms)["hold"], lease).closed
    assert desk.has(BUYER) == (10_000_000 - most_ms, most_ms)


def test_a_voucher_is_paid_even_after_its_hold_was_revoked(desk):
    buyers_end(desk, lease := desk.open())
    desk.now += 60_000
    desk.redeem(lease, 60_000)
    assert desk.has(SELLER) == (60_000, 0)


def test_no_hold_is_opened_after_the_buyers_end(desk):
    buyers_end(desk, lease := agreement(hub=HUB.key))
    assert desk.refusal(Call.HOLD, lease.record.signed_by(SELLER).to_json()) == "closed"


def test_a_statement_is_signed_fades_and_counts_a_short_leases_interruption_in_part(empty):
    desk = Desk(empty(), fee_bps=500)
    for nonce, took_ms, reason in (
        ("a", HOUR_MS, Reason.RELEASED),
        ("b", 600_000, Reason.RECLAIMED),
        ("c", 60_000, Reason.LOST),
    ):
        lease = desk.open(nonce=nonce)
        desk.now += took_ms
        desk.redeem(lease, took_ms, end=(reason, took_ms))
    desk.now += HALF_LIFE_MS
    told = desk.hub.answer(Call.STANDINGS, {"keys": [SELLER.key, STRANGER.key], "signed": True})
    assert told[STRANGER.key]["statement"] is None
    tally = SellerStatement.verified(signed := told[SELLER.key]["statement"], HUB.key, SELLER.key).tally
    assert tally[1:] == pytest.approx((2_130_000, 0.05, 0.5, 0, 2_130_000, 106_500), rel=0.001)
    for forged, seller in (({**signed, "milliFaults": 0}, SELLER), (signed, STRANGER)):
        with pytest.raises(BadInput):
            SellerStatement.verified(forged, HUB.key, seller.key)
