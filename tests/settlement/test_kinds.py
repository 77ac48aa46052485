from types import SimpleNamespace

import psutil
import pytest
import trio

from gpumarket.daemon.clock import SystemClock
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.settlement import Event
from gpumarket.settlement.command import CommandHook, split_command
from gpumarket.settlement.plugins import load_kind
from gpumarket.settlement.webhook import WebhookHook
from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.hosts import until
from tests.support.web import web_server

EVENT = Event("evt_1", "type", "sha256:0", '{"data":{"note":"$(touch pwned)"}}')
SECRET = "whsec_c2VjcmV0c2VjcmV0"


async def test_a_command_is_split_like_a_shell_line_but_gets_no_shell(tmp_path):
    await CommandHook("tee 'my events' $HOME;x", tmp_path).handle(EVENT)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["$HOME;x", "my events"]
    assert (tmp_path / "my events").read_text() == EVENT.text + "\n"


async def test_a_non_zero_exit_means_try_again(tmp_path):
    with pytest.raises(CannotDo, match="exited with 3"):
        await CommandHook("sh -c 'exit 3'", tmp_path).handle(EVENT)


async def test_a_command_that_overruns_is_killed_with_its_children(tmp_path):
    pid_file = tmp_path / "pid"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(CommandHook("sh -c 'sleep 100 & echo $! > pid; wait'", tmp_path).handle, EVENT)
        child = psutil.Process(int(await until(lambda: pid_file.exists() and pid_file.read_text())))
        nursery.cancel_scope.cancel()

    def is_gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert await until(is_gone)


@pytest.mark.parametrize(
    ("command", "why"), [("sh 'open", "quotation"), ("./absent.sh", "not a program"), (" ", "not a")]
)
def test_a_command_that_cannot_run_is_refused_at_once(tmp_path, command, why):
    with pytest.raises(BadInput, match=why):
        split_command(command, tmp_path)


@pytest.mark.parametrize("status", [302, 400, 429, 500])
async def test_a_webhook_is_delivered_only_by_a_2xx(status):
    with (
        web_server(lambda _: (status, {"location": "/"}, b"")) as (url, seen),
        pytest.raises(CannotDo, match=str(status)),
    ):
        await WebhookHook(url, SECRET, SystemClock()).handle(EVENT)
    assert len(seen) == 1


def test_a_webhook_is_tried_at_0_10_and_60_seconds_and_then_for_ever():
    hook = WebhookHook("http://127.0.0.1", SECRET, SystemClock())
    assert [hook.retry_after_s(n) for n in (1, 2, 3, 4, 10**6)] == [10, 50, 100, 200, 600]


def test_an_unknown_kind_is_named(tmp_path):
    with pytest.raises(BadInput, match='adds the kind "nope"'):
        load_kind("nope=1", tmp_path)


@pytest.mark.parametrize(
    ("header", "after_s"),
    [("120", 120), ("Fri, 15 Jan 2027 08:05:00 GMT", 300), ("soon", None), ("-1", None)],
)
async def test_a_webhooks_retry_after_is_read_in_both_its_forms(header, after_s):
    clock = SimpleNamespace(now_ms=lambda: 1_800_000_000_000)
    with (
        web_server(lambda _: (503, {"retry-after": header}, b"")) as (url, _),
        pytest.raises(CannotDo) as failed,
    ):
        await WebhookHook(url, SECRET, clock).handle(EVENT)
    assert getattr(failed.value, "after_s", None) == after_s


def test_a_webhook_that_is_gone_keeps_its_events_until_it_is_renewed(daemon):
    statuses = [410]
    with web_server(lambda _: (statuses[0], {}, b"")) as (url, seen):
        seller = daemon("seller").up("--webhook", url)
        seller.sell(offer(usd="3.6"))
        buyer = daemon("buyer").up(peer=seller)
        wait_for(lambda: buyer.client.search({}))
        buyer.client.release(buyer.client.rent({})["id"])
        wait_for(lambda: "410 Gone" in seller.run("status").stdout)
        seller.run("down")
        statuses[0] = 200
        (hook,) = seller.up().status["hooks"]
        assert "--webhook URL to renew it" in hook["last_error"] and hook["waiting"] >= 3 and len(seen) == 1
        seller.run("down")
        seller.up("--webhook", url)
        wait_for(
            lambda: seller.client.status()["hooks"] == [{"kind": "webhook", "waiting": 0, "last_error": None}]
        )
        assert len(seen) == 1 + hook["waiting"]
