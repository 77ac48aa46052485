"""From a fresh home to being paid, with nothing typed in a terminal, and by keyboard alone."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from sim.fakes.nvml import geforce
from sim.market import offer
from tests.browser.pages import check_looks, confirm, go_to, items, press, rows
from tests.chain.conftest import chain  # noqa: F401
from tests.support.daemons import LOOPBACK, wait_for


def open_from_menu(browse, node, *more, profile=None):
    """All that the menu entry does."""
    url = node.json("ui", "--listen", LOOPBACK, *more)["url"]
    node.adopt()
    if profile is None:
        return browse(url)
    (page := profile.new_page()).goto(url)
    return page


@pytest.fixture
def gamer(daemon, nvml, tmp_path):
    return daemon("gamer", {**nvml(geforce()).env, "XDG_CONFIG_HOME": str(tmp_path / "config")})


@pytest.fixture
def club(chromium, daemon):
    operator = daemon("operator").hub_up("--fee-bps", "500")
    operator.up("--relay", "--private", "--market", "night-owls", "--hub", operator.hub["url"])
    buyer = daemon("buyer").up("--join", operator.json("invite", "bo", "--credit", "500")["invite"])
    return SimpleNamespace(operator=operator, buyer=buyer)


def test_a_gamer_goes_from_an_invite_to_being_paid_and_is_told_of_trouble(browse, gamer, club, tmp_path):
    operator, buyer = club.operator, club.buyer
    buyer.sell(offer("NVIDIA GeForce RTX 4090", "0.42", vram_mb=24564))
    page = open_from_menu(browse, gamer)
    expect(page.locator("#views a")).to_have_text(["Start", "Market", "Settings"])
    expect(items(page, "Cards found")).to_contain_text("RTX 4090")
    press(page, "Start earning")
    expect(page.locator("#first-sale")).to_contain_text("Join a market first")

    field, link = page.get_by_label("Invite", exact=True), operator.json("invite", "ada")["link"]
    field.fill(link[:-9])
    field.press("Enter")
    expect(page.locator("#first-join")).to_contain_text("cut short")
    field.fill(f" {link} ")
    field.press("Enter")
    expect(page.locator("#joined")).to_have_text("night-owlsJoined")
    expect(items(page, "Findings").filter(has_text="Needs a fix").first.locator("pre")).to_be_visible()
    page.locator("#first-sale").get_by_label("Electricity, $").fill("0,30")
    # 450 W, a fee of 5%, and 4 hours on each of 30 days.
    expect(page.locator(".outlook dd")).to_have_text(["$0.420", "−$0.135", "−$0.021", "$0.264", "$31.68"])  # noqa: RUF001
    check_looks(page, "start")
    page.get_by_label("Price for the RTX 4090").fill("360")
    press(page, "Start earning")
    expect(page.locator("#headline")).to_have_text("Waiting for a buyer")
    expect(page).to_have_url(re.compile("#/earn$"))  # Its last step comes after the offer is listed.
    (entry,) = (tmp_path / "config/autostart").iterdir()
    assert f"--home {gamer.home.path} up\n" in entry.read_text()

    wait_for(lambda: len(buyer.client.search({})) == 2)
    lease = buyer.client.rent({"term_ms": 2000})
    expect(rows(page, "Leases").first).to_contain_text(re.compile(r"Sold to.*Time was up.*\+\$0\.2000"))
    expect(page.locator("#wallet-figures dd").first).to_have_text("$0.19")
    assert lease["seller"] == gamer.status["key"]
    check_looks(page, "earn")

    # An approval is not stored, so after this the withdrawal waits for a fresh one.
    page.reload()
    page.get_by_label("Amount").fill("0,15")
    page.get_by_label("How to pay you").fill("ada@example.org")
    press(page, "Withdraw")
    button = page.get_by_role("link", name="Open gpumarket")
    expect(button).to_be_visible()
    assert gamer.client.wallet()["withdrawals"] == []
    fresh = open_from_menu(browse, gamer, "--invite", button.get_attribute("href"), profile=page.context)
    expect(fresh.locator("#question-yes")).to_be_visible()
    check_looks(fresh, "withdraw")
    confirm(fresh, "Withdraw", "$0.15", "ada@example.org")
    expect(items(fresh, "Withdrawals")).to_contain_text("Waiting")
    expect(button).to_be_hidden()

    desk = open_from_menu(browse, operator)
    expect(desk.locator("#views a")).to_have_text(["Members", "Market", "Settings"])
    expect(rows(desk, "Members").filter(has_text="ada").locator("[data-name]")).to_have_text(
        ["$0.04", "$0.19", "$0.00"]
    )
    expect(items(desk, "Requests to be paid")).to_contain_text("ada@example.org")
    check_looks(desk, "members")
    press(desk, "Mark paid")
    confirm(desk, "It is paid", "$0.15", "ada")
    expect(items(fresh, "Withdrawals")).to_contain_text("Paid")
    assert operator.json("hub", "audit")["balanced"]

    operator.kill(["hub"])
    expect(fresh.get_by_role("alert")).to_contain_text("The hub does not answer")
    expect(fresh.locator("#headline")).to_have_text("Nobody can rent your cards")
    operator.run("members", "revoke", "ada")
    expect(fresh.get_by_role("alert")).to_contain_text("Your membership was revoked")
    expect(fresh.get_by_role("article")).to_contain_text("Not on sale")


def test_the_error_of_a_later_step_of_the_set_up_stays_in_sight(browse, gamer, tmp_path):
    (tmp_path / "config").write_text("A file, where the folder for login entries should be.")
    page = open_from_menu(browse, gamer.up("--relay"))
    page.get_by_label("Price for the RTX 4090").fill("0.40")
    press(page, "Start earning")
    expect(page.locator("#views a")).to_have_text(["Earn", "Market", "Settings"])
    expect(page.locator("#first-sale .outcome")).to_contain_text("Not a directory")
    expect(page.locator("#first-sale .outcome")).to_be_visible()


def test_an_operator_invites_and_a_link_joins(browse, daemon, club):
    desk = open_from_menu(browse, club.operator)
    form = desk.locator("#new-invite")
    for label, text in {"Name": "discord", "For how many": "30", "Credit for each": "2,50"}.items():
        form.get_by_label(label).fill(text)
    press(form, "Make an invite")
    confirm(desk, "Make it", "30 members", "$2.50")
    expect(desk.get_by_role("img", name="QR code")).to_be_visible()
    link = desk.get_by_label("Link to send").input_value()
    check_looks(desk, "invite")
    desk.keyboard.press("Escape")

    dead = club.operator.json("invite", "gone")["link"]
    expect(items(desk, "Open invites").filter(has_text="gone")).to_contain_text("For one")
    club.operator.run("invites", "revoke", "gone")
    page = open_from_menu(browse, newcomer := daemon("newcomer"), "--invite", dead)
    confirm(page, "Join")
    expect(page.locator("#first-join")).to_contain_text("revoked this invite")
    expect(button := browse(link).get_by_role("link", name="Open in gpumarket")).to_be_visible()
    page = open_from_menu(browse, newcomer, "--invite", button.get_attribute("href"))
    confirm(page, "Join", "night-owls", club.operator.hub["url"])
    expect(page.locator("#joined")).to_contain_text("Joined")
    assert newcomer.json("wallet")["balance_usd"] == "2.500000"
    expect(items(desk, "Open invites")).to_contain_text("1 of 30 used")

    # An answer that is lost, and the same order again.
    def lose(route):
        route.fetch()
        route.abort()

    for is_lost in (True, False):
        desk = open_from_menu(browse, club.operator, profile=desk.context)
        desk.route("**/credits", lose if is_lost else lambda route: route.continue_())
        press(desk, "Give credit to bo")
        desk.keyboard.type("7\n")
        confirm(desk, "Give it", "$7.00", "bo")
        expect(desk.locator("#credit")).to_contain_text(
            "did not confirm" if is_lost else "bo now has $507.00"
        )

    kept = {"authorization": "Bearer " + desk.evaluate("localStorage.getItem('gpumarket.token')")}
    with club.operator.http() as http:
        assert link not in http.get("/v1/invites", headers=kept).text
        assert http.get("/v1/invites/discord", headers=kept).status_code == 401


def test_settings_hold_after_a_restart_and_a_buyer_can_be_shut_out(browse, gamer, daemon):
    gamer.up().client.sell({"price": "0.40", "labels": {"room": "attic"}, "voucher_every_ms": 500})
    buyer, other = daemon("buyer").up(peer=gamer), "ed25519:" + "ab" * 32
    wait_for(lambda: buyer.client.search({}))
    buyer.client.release(buyer.client.rent({})["id"])
    page = open_from_menu(browse, gamer)
    press(page, "Block the buyer")
    confirm(page, "Block")
    go_to(page, "Settings")
    expect(items(page, "Blocked")).to_contain_text(buyer.status["key"][8:16])
    assert "does not lease to this buyer" in buyer.run("rent", code=1).stderr
    press(page, "Unblock")

    form = page.locator("#offer")
    expect(form.get_by_label("$ an hour")).to_have_value("0.40")
    form.get_by_label("Hours").fill("now and then")
    press(form, "Save")
    expect(form.get_by_role("status")).to_contain_text("is not a day")
    typed = {
        "$ an hour": "0,55",
        "Hours": "mon-sun",
        "Games": "CS2.exe, elden*",
        "Minutes": "1,5",
        "Notice": "25",
    }
    for label, text in (typed | {"Disk": "5 GB", "Who may buy": other}).items():
        form.get_by_label(label).fill(text)
    form.get_by_label("Any Steam game").press("Space")
    press(form, "Save")
    expect(form.get_by_role("status")).to_have_text("Saved.")
    page.get_by_label("Show desktop notifications").press("Space")
    expect(page.locator("#desk").get_by_role("status")).to_have_text("Saved.")
    page.get_by_label("Name to sell under").fill("Ada's attic")
    press(page, "Save name")
    expect(page.locator("#name").get_by_role("status")).to_have_text("Saved.")
    check_looks(page, "settings")

    gamer.kill()
    (listed,) = gamer.up().client.offers()
    keys = ("usd_per_hour", "playing", "quiet_ms", "notice_ms", "job_disk_mb", "only")
    assert [listed[key] for key in keys] == ["0.550000", ["cs2", "elden*"], 90_000, 25_000, 5120, [other]]
    assert listed["offer"]["labels"]["room"] == "attic"
    wait_for(
        lambda: (
            [each["seller_name"] for each in buyer.client.search({"max_price": "0.55"})] == ["Ada's attic"]
        )
    )
    wait_for(lambda: "does not lease to this buyer" in buyer.run("rent", code=1).stderr)
    page.reload()
    expect(page.get_by_label("Show desktop notifications")).not_to_be_checked()
    form.get_by_label("Hours").fill("23:00-08:00; sat,sun")
    press(form, "Save")
    expect(form.get_by_role("status")).to_have_text("Saved.")
    assert gamer.client.offers()[0]["hours"] == ["23:00-08:00", "sat,sun"]
    press(form, "Stop selling")
    confirm(page, "Stop selling")
    expect(page.locator("#not-selling")).to_be_visible()
    assert gamer.client.offers() == []


def test_usdc_goes_only_to_the_address_that_was_confirmed(browse, daemon, chain):  # noqa: F811
    (_, gas), (_, funds), (payee, _) = chain.account(gas=10**19), chain.account(tokens=10**7), chain.account()
    node = daemon().hub_up("--rpc", chain.url, "--token", chain.token.address, "--gas-key", gas)
    node.up("--hub", node.hub["url"]).sell(offer(usd="360"), "--voucher-every", "200ms")
    buyer = daemon("buyer").up("--hub", node.hub["url"], peer=node)
    buyer.json("wallet", "fund", "10", "--key-file", funds)
    wait_for(lambda: buyer.client.search({}))
    buyer.client.rent({"term_ms": 1000})
    page = open_from_menu(browse, node)
    expect(page.locator("#wallet-figures dd").first).to_have_text("$0.10")
    page.get_by_label("Your address").fill(payee.address)
    press(page, "Withdraw")
    confirm(page, "Withdraw", "$0.10", payee.address)
    expect(items(page, "Withdrawals")).to_contain_text("Paid")
    assert chain.tokens_of(payee) == 100_000
    with buyer.http() as http:
        refusal = http.post("/v1/payouts", json={"usd": "1", "address": payee.address}).json()
    assert refusal["code"] == "wrong_address" and buyer.client.wallet()["withdrawals"] == []
