"""The page says nothing that is not so."""

import re

from playwright.sync_api import expect

from sim.market import offer
from tests.browser.pages import go_to, press, rows
from tests.support.daemons import frozen, wait_for


def test_a_frozen_node_is_not_called_live(page, nodes):
    expect(page.locator("#link")).to_have_text("Live")
    with frozen(nodes.gamer):
        expect(page.locator("#link")).to_have_text("Offline", timeout=9000)  # Before any call gives up.
        expect(page.locator("#headline")).to_have_text("Out of touch")
    expect(page.locator("#link")).to_have_text("Live")


def test_a_rented_card_keeps_its_price_and_a_long_lease_stays_in_view_when_it_ends(page, nodes):
    gamer, buyer = nodes.gamer, nodes.stranger.client
    lease = buyer.rent({"gpu": ["4090"]})
    with gamer.http() as http:
        try:
            assert http.patch("/v1/offers/rtx", json={"price": "0.55"}).json()["usd_per_hour"] == "0.550000"
            for _ in range(6):
                gamer.client.release(gamer.client.rent({"gpu": ["3090"]})["id"])
            expect(rows(page, "Leases").nth(1)).to_contain_text("3090")
            expect(page.get_by_role("article")).to_contain_text(re.compile(r"Rented out\$0\.40 an hour"))
            expect(page.locator("#pause-hint")).to_contain_text("lowers your reliability")
            buyer.release(lease["id"])
            expect(page.locator(f"[data-key='seller {lease['id']}']")).to_contain_text("Released")
            expect(page.get_by_role("article")).to_contain_text("$0.55 an hour")
        finally:
            http.patch("/v1/offers/rtx", json={"price": "0.40"})


def test_a_card_that_has_cooled_down_says_so_and_when_it_is_back(page, nodes):
    card = page.get_by_role("article")
    with nodes.gamer.http() as http:
        try:
            http.patch("/v1/offers/rtx", json={"quiet_ms": 60_000})
            nodes.nvml.set(0, celsius=93)
            expect(card).to_contain_text(re.compile("Too hot.*is at 93"))
            nodes.nvml.set(0, celsius=41)
            expect(card).to_contain_text(
                re.compile(r"Cooled down.*reached 93.*On sale again at \d\d:\d\d \S.*41 °C")
            )
        finally:
            http.patch("/v1/offers/rtx", json={"quiet_ms": 1000})


def test_a_buyer_that_stops_paying_is_no_earning_and_one_that_pays_late_has_paid(browse, daemon):
    seller = daemon("seller").up()
    seller.sell(offer(usd="3.6"), "--voucher-every", "200ms", "--credit-window", "6s")
    buyer = daemon("buyer").up(peer=seller)
    wait_for(lambda: buyer.client.search({}))
    page = browse(seller.client.ticket(True)["url"])
    lease = buyer.client.rent({})
    expect(page.locator("#headline")).to_have_text("Earning $3.60 an hour")
    with frozen(buyer):
        expect(page.locator("#headline")).to_have_text("The buyer is not paying")
        expect(rows(page, "Leases").first).to_contain_text("Unpaid")
    wait_for(lambda: seller.client.lease(lease["id"])["unpaid_usd"] == "0.000000")
    expect(rows(page, "Leases").first).to_contain_text("Paid late")


def test_the_markets_list_has_no_last_row(page, nodes):
    """A book of 400 takes seven sellers, so the answer is made from a real one."""
    with nodes.gamer.http() as http:
        match = http.post("/v1/search", json={"gpu": ["3090"]}).json()[0]

    def answer(route):
        count = min(400, route.request.post_data_json["limit"])
        route.fulfill(json=[{**match, "offer": {"id": str(n)}} for n in range(count)])

    page.route("**/v1/search", answer)
    go_to(page, "Market")
    for count in (5, 20, 80, 320):
        expect(rows(page, "Offers")).to_have_count(count)
        press(page, "Show more")
    expect(rows(page, "Offers")).to_have_count(400)


def test_a_price_typed_with_its_sign_and_a_jobs_progress_read_as_plain_words(browse, daemon):
    buyer = daemon("buyer").up()
    buyer.client.place({"max_price": "$2.50", "image": "python"}, None)
    progress = {"what": "unpacking", "done": 1, "total": None}
    jobs = [job | {"waiting": None, "detail": None, "progress": progress} for job in buyer.client.jobs()]
    page = browse(buyer.client.ticket(True)["url"])
    page.route("**/v1/jobs?*", lambda route: route.fulfill(json=jobs))
    expect(page.locator("#bids")).to_contain_text("up to $2.5 an hour")
    expect(page.locator("#jobs")).to_contain_text("· unpacking its image")
