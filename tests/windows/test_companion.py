"""The companion's logic against a real node. Windows and WSL are stand-ins here: `./run test-wine` goes further."""

from types import SimpleNamespace

import pytest

from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.windows.companion import Companion
from gpumarket.windows.games import Counters, Observation
from gpumarket.windows.wsl import Wsl, checked_link, on_loopback
from sim.fakes.nvml import geforce
from tests.support.daemons import wait_for

GAME = {"pid_7_luid_0x00000000_0x000095CA_phys_0_eng_0_engtype_3D": 80.0}  # Synthetic.


class Desktop:
    def __init__(self):
        self.sight, self.face, self.notices, self.opened = Observation({}, 0, Counters({}, {})), None, [], []

    def show(self, face):
        self.face = face

    def notify(self, title, body):
        self.notices.append((title, body))

    def browse(self, url):
        self.opened.append(url)


def test_a_day_of_the_companion(daemon, nvml, new_wsl):
    def execute(user, command, _given):
        done = seller.run(*command[1:], code=None)
        return done.returncode, done.stdout.encode(), done.stderr.encode()

    def until(headline):
        wait_for(lambda: companion.beat() or desktop.face.headline == headline)

    def ended_by(cause, headline):
        until("On sale")
        wait_for(lambda: companion.beat() or buyer.client.search({}))
        lease = buyer.client.rent({})["id"]
        until("Rented")
        assert desktop.face.has_leases
        cause()
        until(headline)
        return buyer.client.release(lease)["why"]

    env = {**nvml(geforce()).env, "WSL_DISTRO_NAME": "gpumarket"}
    seller = daemon("seller", env).up()
    buyer, desktop, stand_in = daemon("buyer").up(peer=seller), Desktop(), new_wsl(execute)
    companion = Companion(Wsl(stand_in.program), lambda: desktop.sight, desktop)
    until("Not selling yet")
    wait_for(lambda: stand_in.holders == 1)
    wait_for(lambda: companion.beat() or seller.json("companion", "status")["state"] == "watching")
    told = " ".join(
        seller.run("sell", "--price", "36", "--quiet-for", "1s", "--playing", "cs2").stderr.split()
    )
    assert "Start a game" in told and "NOT" not in told and "suspend" not in told

    def sees(processes, engines):
        desktop.sight = Observation(processes, 0, Counters(engines, {}))

    assert ended_by(lambda: sees({7: "Doom.exe"}, GAME), "Not on sale: doom is using it") == "owner"
    assert seller.client.cards()[0]["sees_owner"]
    sees({8: "CS2.exe"}, {})
    until("Not on sale: cs2 is running")
    sees({}, {})
    assert ended_by(lambda: companion.leave("sleep"), "Not on sale: Windows is going to sleep") == "paused"
    companion.wake()
    companion.set_paused(True)
    until("Paused")
    companion.open()
    assert desktop.opened[0].startswith(f"{seller.status['api']}/ui/#")

    seller.run("down")
    until("Not selling: the node is not running. Open the dashboard to start it.")
    companion.set_paused(False)
    assert desktop.notices[-1] == ("Could not resume", "The node does not answer.")
    seller.up("--api", "127.0.0.1:0")
    until("Paused")
    companion.stop()
    companion.run()
    wait_for(lambda: stand_in.holders == 0)


@pytest.fixture
def scripted():
    """A companion, whose node has two notices and keeps the reports."""

    def report(given):
        reports.append(given)
        notices = [{"seq": n, "title": f"\x1b{n}", "body": "b"} for n in (1, 2) if n > given["after"]]
        return {
            "state": "rented",
            "detail": None,
            "earned_today_usd": "1.239000",
            "leases": 1,
            "watch_for": [],
            "notices": notices,
        }

    desktop, reports = Desktop(), []
    companion = Companion(SimpleNamespace(keep_running=lambda: None), lambda: desktop.sight, desktop)
    companion._node.report = report
    return companion, desktop, reports


def test_each_notice_is_shown_once_and_as_plain_text(scripted):
    companion, desktop, _ = scripted
    for _ in range(20):
        companion.beat()
    assert desktop.notices == [("\ufffd1", "b"), ("\ufffd2", "b")]
    assert desktop.face == ("rented", "Rented", "Earned today: $1.23", True)


def test_it_wakes_by_itself_if_windows_never_says_so(scripted):
    companion, _, reports = scripted
    companion.leave("sleep")
    for _ in range(61):
        companion.beat()
    assert [report["presence"] for report in reports] == ["sleep"] * 61 + ["awake"]


@pytest.mark.parametrize(
    "link",
    [
        'gpumarket://join/a" --home "x',
        "gpumarket://join/a;id",
        "gpumarket://join/$(id)",
        "gpumarket://join/a\n",
        "gpumarket://join/",
        "gpumarket://join/" + "a" * 5000,
        "--help",
    ],
)
def test_a_link_that_is_more_than_an_invite_goes_nowhere(link):
    with pytest.raises(BadInput, match="is not an invite's link"):
        Wsl(["no such program"]).dashboard_url(link)


def test_windows_is_handed_only_an_address_on_its_loopback():
    assert checked_link("gpumarket://join/gpumarket1xabc/") == "gpumarket://join/gpumarket1xabc"
    assert checked_link("gpumarket://approve/") == "gpumarket://approve"
    assert on_loopback("http://0.0.0.0:7401/ui/#a-b_c") == "http://127.0.0.1:7401/ui/#a-b_c"
    for url in (
        "calc.exe",
        "http://127.0.0.1:1@192.0.2.1/",
        "http://192.0.2.1:80/",
        'http://127.0.0.1:1/" x',
        None,
    ):
        with pytest.raises(CannotDo, match="loopback"):
            on_loopback(url)
