"""What only a shared database has: races, a leader, lost connections, and a second schema to keep in step."""

import json
from contextlib import asynccontextmanager, closing
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from gpumarket.daemon.clock import SystemClock
from gpumarket.hub import treasury
from gpumarket.hub.books import FEES, Books
from gpumarket.hub.database import HUB, Sqlite, Unavailable
from gpumarket.hub.hub import Hub
from gpumarket.hub.postgres import copying, schema, team
from gpumarket.hub.postgres.connection import Connection
from gpumarket.hub.postgres.database import Postgres
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.hub_record import CashOut, HubTerms
from gpumarket.lease.hub.payout import write_payee, write_withdrawal
from gpumarket.ports.chain import Block, Proof
from gpumarket.ports.hub import Call
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.units import HOUR_MS
from sim.bench.redemption import claim_for, signed_lease
from sim.fakes.chain import VAULT, SimChain, address_of, write_transfer
from tests.hub.test_ledger import Desk, audit_of, voucher
from tests.support.records import BUYER, NOW, SELLER, STRANGER, agreement
from tests.support.records import HUB as KEY

LEADERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 4294967294"


async def together(sql, *calls):
    """Each gives way to the others at every statement. Returns their results, or the codes of their refusals."""
    results = {}

    async def one(at):
        try:
            results[at] = calls[at]()
        except (BadInput, CannotDo) as error:
            results[at] = error.code

    async with trio.open_nursery() as nursery:
        for at in range(len(calls)):
            nursery.start_soon(sql.run, partial(one, at))
    assert "hub_unreachable" not in results.values(), sql.trouble()
    return [results[at] for at in range(len(calls))]


async def until(look):
    with trio.fail_after(60):
        while not look():
            await trio.sleep(0.01)


def asking(desk, call, argument):
    return partial(desk.hub.answer, call, argument)


def holding(desk, **more):
    return asking(desk, Call.HOLD, agreement(hub=KEY.key, **more).record.signed_by(SELLER).to_json())


@pytest.mark.parametrize(
    ("text", "url", "password"),
    [
        ("postgresql://me:a%2Fb@c@db:5/x?sslmode=require", "postgresql://me@db:5/x?sslmode=require", "a/b@c"),
        ("postgres:///x?host=/run/pg&password=a:b#c", "postgres:///x?host=/run/pg", "a:b#c"),
        ("postgresql://one,[::1]:5/x", "postgresql://one,[::1]:5/x", None),
        (
            "postgresql://me@lab:a@[::1]?require_auth=password",
            "postgresql://me%40lab@[::1]?require_auth=password",
            "a",
        ),
    ],
)
def test_a_url_is_parted_from_its_password(text, url, password):
    assert DatabaseUrl.read(text) == DatabaseUrl(url, password)


@pytest.mark.parametrize(
    "text",
    [
        "host=db password=hush",
        "postgresql://me:hush%00@db/x",
        "mysql://me:hush@db/x",
        "postgresql://me:a/hush@db/x",
        "postgresql://me:a?hush@db/x",
        "postgresql://db/x?password=a&hush",
        "postgresql://db/x?sslpassword=hush",
        "postgresql://db/x?Password=hush",
        "postgresql://db/x&password=hush",
        "postgresql://db/x?user=me;pwd=hush",
        "postgresql://me:hush/x",
        "postgresql://me:hush%00@db/x",
    ],
)
def test_a_url_whose_password_cannot_be_told_apart_is_refused_and_not_quoted(text):
    with pytest.raises(BadInput) as refused:
        DatabaseUrl.read(text)
    assert "hush" not in str(refused.value)


def test_both_schemas_have_the_same_columns_and_a_copy_takes_every_table(empty_postgres):
    ours = Sqlite(None).rows(
        "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
        "WHERE t.type = 'table' AND t.name NOT LIKE '%sqlite%'"
    )
    theirs = empty_postgres().rows(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = ? "
        "AND table_name NOT IN ('migrations', 'fee_parts', 'whole_accounts')",
        [schema.SCHEMA],
    )
    assert {*map(tuple, ours)} == {*map(tuple, theirs)}
    assert {row[0] for row in ours} == {*copying.TABLES}


async def test_processes_that_start_together_migrate_once_and_an_older_release_is_refused(empty_postgres):
    sql = empty_postgres()

    def migrate():
        with sql.locking(HUB):
            schema.migrate(sql)

    with sql.atomic():
        sql.write(f"DROP SCHEMA {schema.SCHEMA} CASCADE")
    assert await together(sql, *4 * [migrate]) == 4 * [None]
    with sql.atomic():
        sql.write("INSERT INTO migrations VALUES (99)")
    with pytest.raises(CannotDo, match="newer gpumarket"):
        migrate()


async def test_holds_and_withdrawals_that_race_spend_a_balance_once(empty_postgres):
    desk = Desk(empty_postgres(), 3 * 3_600_000, cash_out=CashOut.ALL)
    withdrawals = [write_withdrawal(BUYER, KEY.key, 3_600_000, str(n), NOW).to_json() for n in range(4)]
    calls = [
        each
        for n in range(4)
        for each in (holding(desk, nonce=str(n)), asking(desk, Call.WITHDRAW, withdrawals[n]))
    ]
    assert (await together(desk.sql, *calls)).count("insufficient_funds") == 5
    assert desk.has(BUYER)[0] == 0


async def test_copies_of_one_request_that_race_act_once(empty_postgres):
    desk = Desk(empty_postgres(), fee_bps=1000)
    assert {hold["seq"] for hold in await together(desk.sql, *4 * [holding(desk)])} == {1}
    desk.now += 5000
    answers = await together(
        desk.sql, *4 * [asking(desk, Call.REDEEM, voucher(agreement(hub=KEY.key), 5000))]
    )
    assert [each.get("code") for each in answers].count("replayed") == 3
    collections = [partial(desk.hub.passes.collect, STRANGER.key, ref) for ref in "ab"]
    assert (await together(desk.sql, *collections)).count("insufficient_funds") == 1
    await together(desk.sql, *4 * [partial(desk.hub.passes.credit, STRANGER.key, 7, "once")])
    assert (desk.has(SELLER), desk.has(STRANGER)) == ((4500, 0), (507, 0))
    desk.hub.answer(Call.WITHDRAW, write_withdrawal(SELLER, KEY.key, 4500, "n", NOW).to_json())
    (asked,) = desk.hub.cash_outs.listed(with_decided=False)
    decisions = [partial(desk.hub.cash_outs.decide, asked["id"], is_paid, None) for is_paid in (True, False)]
    assert (await together(desk.sql, *decisions)).count("decided") == 1
    assert desk.audit().problems == []


async def test_an_end_that_races_its_lease_leaves_nothing_held(empty_postgres):
    desk = Desk(empty_postgres())
    for number in range(6):
        end = End.write(SELLER, agreement(hub=KEY.key, nonce=str(number)), Reason.FAILED, 0, NOW)
        calls = [holding(desk, nonce=str(number)), asking(desk, Call.REDEEM, {"end": end.record.to_json()})]
        await together(desk.sql, *calls[:: (-1) ** number])
        assert desk.has(BUYER) == (10_000_000, 0)


def test_a_hold_that_is_redeemed_as_it_lapses_stays_open(empty_postgres, monkeypatch):
    desk = Desk(empty_postgres())
    lease, find = desk.open(), desk.hub.holds.rows.out_of_date
    monkeypatch.setattr(
        desk.hub.holds.rows, "out_of_date", lambda ms: (find(ms), desk.redeem(lease, 1000))[0]
    )
    desk.lapse()
    assert desk.has(BUYER)[1] == 3_600_000


async def test_redemptions_of_other_keys_do_not_wait_for_one_that_has_paid_its_fee(empty_postgres):
    sql = empty_postgres()
    hub = Hub(Books(sql, KEY, SystemClock(), HubTerms(fee_bps=1000)))
    slow, quick = (signed_lease(number, KEY.key) for number in range(2))
    for buyer, lease in (slow, quick):
        hub.passes.credit(buyer.key, 10**7, buyer.key)
        hub.answer(Call.HOLD, lease.record.to_json())
        hub.answer(Call.REDEEM, claim_for(buyer, lease, 1000))
    with closing(Postgres(sql.where)) as other, other.locking(slow[1].buyer, slow[1].seller):
        other.rows("UPDATE transfers SET amount = amount + 1 WHERE why = 'fee' AND subject = 1")
        assert hub.answer(Call.REDEEM, claim_for(*quick, 2000))["receipt"]["total"]["ms"] == 2000
    with sql.atomic():
        sql.gather_fees()
    assert hub.books.balance(FEES) == 301


def test_a_commit_whose_answer_is_lost_is_harmless_to_repeat(empty_postgres, monkeypatch):
    desk, send = Desk(empty_postgres()), Connection.send

    def losing(self, statements, **how):
        rows = send(self, statements, **how)
        if statements[-1][0] == "COMMIT":
            raise Unavailable("the answer was lost")
        return rows

    desk.now += 5000
    for call in (holding(desk), asking(desk, Call.REDEEM, voucher(agreement(hub=KEY.key), 5000))):
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(Connection, "send", losing)
            call()
        answer = call()
    assert answer["receipt"]["total"]["ms"] == 5000
    assert (desk.has(BUYER), desk.has(SELLER)) == ((6_395_000, 3_600_000), (5000, 0))


def test_a_stranger_cannot_make_a_statement_fail_in_a_database_with_no_encoding(postgres):
    """`initdb` makes such a one where no language is set, as in many containers."""
    postgres.ask("CREATE DATABASE plain OWNER hub ENCODING 'SQL_ASCII' TEMPLATE template0")
    with closing(Postgres(DatabaseUrl.read(postgres.new_database().rpartition("/")[0] + "/plain"))) as sql:
        with sql.locking(HUB):
            schema.migrate(sql)
        desk = Desk(sql)
        asked = {"payee": SELLER.key, "leases": [(lease := desk.open()).id, "é"]}
        assert desk.hub.answer(Call.EARNINGS, asked)["paidUsd"] == {lease.id: "0.000000"}


def test_every_process_dates_its_records_by_the_databases_clock(empty_postgres):
    true = SystemClock()
    wrong = SimpleNamespace(boot="", steady_ms=None, sleep=None, now_ms=lambda: true.now_ms() - HOUR_MS)
    clock, before_ms = team.DatabaseClock(wrong), true.now_ms()
    clock.set_by(empty_postgres())
    assert before_ms <= clock.now_ms() <= true.now_ms() + 1


class Token:
    """A chain that mines at once. While it is `stuck`, what is sent is mined, but the sender hears nothing."""

    vault, read, authorise = VAULT, SimChain.read, SimChain.authorise

    def __init__(self):
        self.mined, self.sent, self.stuck, self.gift = {}, [], False, 0

    async def verify(self, transfer):
        pass

    async def send(self, transfer):
        self.sent.append(transfer)
        self.mined.setdefault(transfer.nonce, transfer)
        if self.stuck:
            await trio.sleep_forever()

    async def confirmed(self):
        return Block(len(self.mined), 0)

    async def outcome(self, transfer, since, at, sent=None):
        return Proof(at.number, "0x1") if transfer.nonce in [*self.mined][: at.number] else True

    async def balance(self, at):
        mined = [*self.mined.values()][: at.number]
        return self.gift + sum(each.amount * (1 if each.target == VAULT.address else -1) for each in mined)


class Webhook(Hook):
    def __init__(self):
        self.events = []

    async def handle(self, event):
        self.events.append(json.loads(event.text)["type"].split("openswarm.")[1])


@pytest.fixture
def two_processes(empty_postgres, monkeypatch):
    """The leader and another, of a USDC hub at which the buyer has 5 dollars, paid in through the other."""
    monkeypatch.setattr(team, "LOOK_EVERY_MS", 20)
    monkeypatch.setattr(treasury, "_BOOKED_ELSEWHERE_MS", 20)
    where, token, hook = empty_postgres().where, Token(), Webhook()

    async def start(nursery):
        sql = Postgres(where, is_serving=True)
        own = team.Team(sql, SystemClock(), lambda _: team.enlist(sql))
        hub = Hub(Books(sql, KEY, own.clock, HubTerms(vault=VAULT), hook), token)
        nursery.start_soon(sql.run, partial(own.run, hub))
        await own.has_looked.wait()
        return SimpleNamespace(sql=sql, team=own, hub=hub, now_ms=own.clock.now_ms)

    @asynccontextmanager
    async def running():
        async with trio.open_nursery() as nursery:
            leader, other = await start(nursery), await start(nursery)
            paid = write_transfer(address_of(BUYER.key), VAULT.address, 5_000_000, "in", 1)
            await other.hub.treasury.deposit(BUYER.key, 5_000_000, paid.payment)
            other.hub.answer(
                Call.REGISTER, write_payee(BUYER, KEY.key, address_of(BUYER.key), other.now_ms()).to_json()
            )
            yield leader, other, token, hook
            nursery.cancel_scope.cancel()
        assert audit_of(other.sql).problems == []
        for each in (leader, other):
            each.sql.close()

    return running


def withdraw(process):
    process.hub.answer(
        Call.WITHDRAW, write_withdrawal(BUYER, KEY.key, 2_000_000, "out", process.now_ms()).to_json()
    )


async def test_what_any_process_takes_is_paid_out_and_announced_once(two_processes):
    async with two_processes() as (leader, other, token, hook):
        withdraw(other)
        await until(lambda: len(hook.events) == 2)
        assert (leader.team.is_leading, other.team.is_leading, len(token.sent)) == (True, False, 2)
    assert hook.events == ["ippay.pass.issued.v1", "ippay.payout.sent.v1"]


async def test_a_leader_that_loses_its_connection_in_mid_payout_pays_once(two_processes, postgres):
    async with two_processes() as (_, other, token, hook):
        token.stuck = True
        withdraw(other)
        await until(lambda: len(token.sent) == 2)
        postgres.ask(f"SELECT pg_terminate_backend(pid) FROM ({LEADERS}) AS leaders")
        await until(lambda: "ippay.payout.sent.v1" in hook.events and not other.hub.books.frozen)
        has = other.hub.books.summary(BUYER.key)
    assert (has.balance, has.paid_out, len(token.sent)) == (3_000_000, 2_000_000, 2)


def test_work_through_a_lost_connection_writes_nothing_although_the_database_is_there(
    empty_postgres, postgres
):
    desk = Desk(empty_postgres())
    with closing(desk.sql.connect()) as own, desk.sql.only_through(own):
        postgres.ask(f"SELECT pg_terminate_backend({desk.sql.value('SELECT pg_backend_pid()')}, 60000)")
        for _ in range(2):
            with pytest.raises(Unavailable):
                desk.open()
    assert desk.has(BUYER) == (10_000_000, 0)


async def test_any_process_shows_frozen_payouts_and_has_the_leader_resume_them(two_processes):
    async with two_processes() as (leader, other, token, _):
        token.gift = -1
        leader.hub.treasury.notice()
        await until(lambda: other.hub.books.frozen)
        with pytest.raises(CannotDo, match="Send the difference"):
            await other.team.unfreeze()
        token.gift = 1
        await other.team.unfreeze()
        assert (leader.hub.books.frozen, other.hub.books.frozen) == (None, None)
