"""The dashboard, in a real Chromium, against real daemons."""

import json
import os
import re
from datetime import UTC, datetime, timedelta

import httpx
from playwright.sync_api import expect

from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.web import web_server

TOKEN = "localStorage.getItem('gpumarket.token')"
OVERFLOW = """() => [...document.querySelectorAll('html, .panel, td')]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.outerHTML.slice(0, 200))"""
CONTRASTS = """(pairs) => {
    const brightness = (name) => {
        document.body.style.outlineColor = `var(--${name})`;
        const [r, g, b] = getComputedStyle(document.body).outlineColor.match(/\\d+/g).map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return pairs.map((pair) => pair.map(brightness)).map(([text, ground]) => ground / text);
}"""
MEDDLE = """async (api) => {
    const outcome = (path, how) => fetch(api + path, how).then((answer) => answer.type, () => 'refused');
    const loaded = (tag, src) => new Promise((done) => document.body.append(Object.assign(
        document.createElement(tag), {src, onload: () => done('loaded'), onerror: () => done('refused')})));
    await loaded('iframe', api + '/ui/');
    return {
        blind: await outcome('/v1/pause', {method: 'POST', mode: 'no-cors', credentials: 'include'}),
        guessed: await outcome('/v1/pause', {method: 'POST', headers: {authorization: 'Bearer guess'}}),
        cards: await outcome('/v1/cards'),
        page: await outcome('/ui/'),
        script: await loaded('script', api + '/ui/main.js'),
        token: localStorage.getItem('gpumarket.token'),
    };
}"""


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")


def search_for(page, gpu="", price="", vram=""):
    for label, text in {"Card": gpu, "Max price": price, "Min memory": vram}.items():
        page.get_by_role("search").get_by_label(label).fill(text)


def test_a_card_is_followed_live_without_disturbing_focus_typing_or_selection(page, nodes):
    card, box = page.get_by_role("article"), page.get_by_role("searchbox")
    expect(card).to_contain_text(re.compile(r"RTX 4090.*\$0\.40 an hour.*41 °C"))
    card.get_by_role("heading").select_text()
    nodes.nvml.set(0, celsius=57)
    expect(card).to_contain_text("57 °C")
    assert "RTX 4090" in page.evaluate("getSelection().toString()")

    box.press_sequentially("h10")
    nodes.nvml.use(0, (os.getpid(), 9000, 95))
    expect(card).to_contain_text("In use by you")
    expect(page.locator("#headline")).to_have_text("Off sale for now")
    expect(box).to_be_focused()
    expect(box).to_have_value("h10")


def test_a_card_says_when_it_is_hot_and_when_its_owner_cannot_be_seen(page, nodes):
    cards = page.get_by_role("region", name="My cards")
    expect(cards).not_to_contain_text("cannot see when you use")
    nodes.nvml.set(0, celsius=99, processes=None)
    expect(cards).to_contain_text("Too hot")
    expect(cards).to_contain_text("cannot see when you use the RTX 4090")


def test_a_wrong_clock_is_named(page, nodes):
    status = {**nodes.gamer.client.status(), "clock_warning": "your clock is 2 h behind."}
    page.route("**/v1/status", lambda route: route.fulfill(json=status))
    expect(page.get_by_role("alert")).to_have_text("Your clock is 2 h behind.")


def test_the_button_ends_a_lease_and_pauses_and_resumes(page, nodes):
    gamer, buyer = nodes.gamer.client, nodes.stranger.client
    lease = buyer.rent({"gpu": ["4090"]})
    expect(page.locator("#headline")).to_have_text("Earning $0.40 an hour")
    expect(page.locator("#hero")).to_contain_text("paid in IOUs")
    expect(page.get_by_role("article")).to_contain_text("Rented out")
    expect(rows(page, "Leases").first).to_contain_text(re.compile(r"Sold to.*Running.*\+\$0\.0"))

    page.get_by_role("button", name="Pause selling").click()
    expect(page.locator("#headline")).to_have_text("Paused")
    assert gamer.status()["paused"]
    assert [gamer.lease(lease["id"])[key] for key in ("state", "reason", "why")] == [
        "ended",
        "reclaimed",
        "paused",
    ]
    expect(rows(page, "Leases").first).to_contain_text("Taken back")
    expect(page.locator("#earnings .bar")).not_to_have_count(0)
    expect(page.locator("#earnings")).to_contain_text("No money moves")

    expect(page.get_by_role("button", name="Resume selling")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_contain_text("On sale")
    assert not gamer.status()["paused"]


def test_a_double_click_does_not_undo_the_pause(page, nodes):
    page.locator("#pause").hover()
    for clicks in (1, 2):
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        expect(page.locator("#headline")).to_have_text("Paused")
    expect(page.get_by_role("article")).to_contain_text("No sensor readings.")
    assert nodes.gamer.client.status()["paused"]


def test_search_finds_offers_and_explains_a_miss(page):
    market, found = page.locator("#market"), rows(page, "Offers")
    expect(found).to_have_count(5)
    page.get_by_role("button", name="Show more").click()
    expect(found).to_have_count(7)
    search_for(page, "h100, a100")
    expect(found).to_have_text(
        [re.compile(r"A100.*\$1\.005in IOUs"), re.compile(r"H100.*80 GB.*\$2\.105in IOUs")]
    )
    search_for(page, "h100", "$2", "80 GB")
    expect(market).to_contain_text("1 offer ruled out by max price")
    expect(market).to_contain_text("1 matches at 2.105 and up")
    search_for(page, "4009")
    expect(market).to_contain_text(re.compile("Did you mean.*4090"))
    search_for(page, price="cheap")
    expect(market).to_contain_text("Write the price in dollars")


def test_the_charts_draw_history_and_answer_to_the_keyboard(page):
    """A node takes days to gather a history, so those two answers are made up. The prices of now are real."""
    now = datetime.now(UTC)
    amounts = ["0.000000", "1.005000", "0.000000", "1234.999999", "0.000000", "0.290000", "0.000001"]
    days = [
        {"at": (now - timedelta(days=6 - n)).isoformat(), "earned_usd": usd} for n, usd in enumerate(amounts)
    ]
    depth = {
        "offers": 2,
        "cards": 2,
        "low_usd": "0.300000",
        "median_usd": "0.355000",
        "high_usd": "900.000000",
    }
    history = [{"at": (now - timedelta(hours=ago)).isoformat(), **depth} for ago in (50, 49, 48, 2, 1)]
    card = page.get_by_label("Card to chart")
    expect(card).to_have_value(re.compile("4090"))
    prices = [{"card": card.input_value(), **depth, "history": history}]
    page.route("**/v1/earnings?days=7", lambda route: route.fulfill(json=days))
    page.route("**/v1/prices?history_ms=604800000", lambda route: route.fulfill(json=prices))

    page.locator("#earnings").get_by_label("7 days").check()
    expect(page.locator("#earnings dd")).to_have_text(["$0.000001", "$1,236.29", "$1,234.99"])
    expect(page.locator("#earnings .bar")).to_have_count(4)
    earnings = page.get_by_role("slider", name="Earnings by day")
    earnings.press("ArrowLeft")
    expect(earnings).to_have_attribute("aria-valuetext", re.compile(r": \$0\.29$"))

    page.locator("#prices").get_by_label("7 days").check()
    expect(page.locator("#prices .line")).to_have_count(2)  # It does not bridge the gap.
    expect(page.locator("#prices .ticks span").last).to_have_text(
        "$1.50"
    )  # Nor does one wild ask flatten it.
    chart = page.get_by_role("slider", name="Price over time")
    expect(chart).to_have_attribute("aria-valuetext", "Now: $0.40 ($0.40 to $0.40)")
    chart.press("Home")
    expect(chart).to_have_attribute("aria-valuetext", re.compile(r": \$0\.355 \(\$0\.30 to \$900\.00\)"))
    card.select_option(card.locator("option", has_text="H100").get_attribute("value"))
    expect(page.locator("#prices dd")).to_have_text(["$2.105", "$2.105", "1 card"])


def test_a_strangers_text_stays_text_and_fits_every_width(page, nodes):
    markup, _, long = nodes.hostile
    offers = rows(page, "Offers")
    expect(offers.nth(0).locator("bdi")).to_have_text([markup["gpu"]["model"], markup["id"]])
    expect(offers.nth(1).locator("bdi")).to_have_text(["RTX 3060 \ufffd0904 XTR", "\ufffdturned\ufffd"])
    expect(offers.nth(2).locator("bdi")).to_have_text([long["gpu"]["model"], long["id"]])
    card = page.get_by_label("Card to chart")
    card.select_option(card.locator("option", has_text="WWWW").get_attribute("value"))
    lease = nodes.gamer.client.rent({"max_price": "0.01"})
    try:
        expect(rows(page, "Leases").first.locator("bdi")).to_have_text(markup["gpu"]["model"])
        expect(rows(page, "Leases").first).to_contain_text("Bought from")
        for width in (1280, 900, 600, 360):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate(OVERFLOW) == []
    finally:
        nodes.gamer.client.release(lease["id"])
    expect(page.locator("#pause")).to_be_in_viewport(ratio=1)
    assert page.locator("main").locator("img, script, a").count() == 0
    assert "owned" not in page.title()
    assert not re.search("[\u202a-\u202e\u2066-\u2069]", page.locator("body").text_content())


def test_light_and_dark_both_have_the_contrast_that_wcag_asks_of_text(page):
    tones = ("good", "info", "warn", "bad")
    pairs = [(text, ground) for text in ("text", "quiet") for ground in ("page", "panel", "sunk")]
    pairs += [(text, f"{tone}-wash") for tone in tones for text in (tone, "quiet")]
    page.emulate_media(color_scheme="light")
    assert min(page.evaluate(CONTRASTS, [*pairs, ("accent", "on-accent"), ("good", "on-accent")])) >= 4.5
    page.emulate_media(color_scheme="dark")
    assert max(page.evaluate(CONTRASTS, [*pairs, ("accent", "on-accent"), ("good", "on-accent")])) <= 1 / 4.5


def test_a_hidden_tab_asks_nothing(page, nodes):
    hide = """(value) => {
        Object.defineProperty(document, 'hidden', {value, configurable: true});
        document.dispatchEvent(new Event('visibilitychange'));
    }"""
    page.clock.install()
    page.reload()
    expect(rows(page, "Offers")).to_have_count(5)
    page.evaluate(hide, True)
    page.evaluate(
        "() => { const real = fetch; window.asked = 0; fetch = (...all) => (asked++, real(...all)); }"
    )
    nodes.gamer.client.set_paused(True)
    page.clock.run_for(5000)
    assert page.evaluate("asked") == 0
    page.evaluate(hide, False)
    expect(page.locator("#headline")).to_have_text("Paused")


def test_a_page_of_another_origin_can_neither_pause_nor_frame_nor_read_it(page, nodes):
    api = nodes.gamer.status["api"]
    with web_server(lambda _: (200, {"content-type": "text/html"}, b"<body>Another site")) as (url, _):
        other = page.context.new_page()  # In the profile that is let in.
        other.goto(url)
        refused = dict.fromkeys(("guessed", "cards", "page", "script"), "refused")
        assert other.evaluate(MEDDLE, api) == {"blind": "opaque", "token": None, **refused}
        assert not other.frames[1].url.startswith(api)
        assert other.frames[1].locator("#pause").count() == 0

        with other.context.expect_page() as opened:
            other.evaluate("(url) => { window.popup = open(url); }", f"{api}/ui/#not-a-ticket")
        expect(opened.value.locator("#cards")).to_contain_text("On sale")  # A bad ticket shuts nobody out.
        assert opened.value.evaluate("opener") is None

        other.set_content(f"<form method=post action={api}/v1/pause><button>Win a prize</button></form>")
        with other.expect_response(f"{api}/v1/pause") as posted:
            other.get_by_role("button").click()
        assert posted.value.status == 401
    assert not nodes.gamer.client.status()["paused"]


def test_a_ticket_works_once_and_leaves_the_address(nodes, browse):
    url, bare = nodes.gamer.json("ui")["url"], nodes.gamer.status["api"] + "/ui/"
    first = browse(url)
    expect(first.locator("#pause")).to_be_visible()
    assert first.url == bare
    first.reload()
    expect(first.locator("#pause")).to_be_visible()
    assert first.context.cookies() == []

    second = browse(url)
    expect(second.locator("#gate")).to_contain_text("has been used")
    expect(second.locator("#pause")).to_be_hidden()
    assert not any("/v1/" in request.url for request in second.requests)
    second.goto(nodes.gamer.client.ticket()["url"])  # Only the fragment changes, so nothing is loaded anew.
    expect(second.locator("#pause")).to_be_visible()
    assert second.url == bare

    second.evaluate("localStorage.setItem('gpumarket.token', 'outdated')")
    expect(second.locator("#gate")).to_contain_text("no longer accepts")
    expect(second.locator("#pause")).to_be_hidden()


def test_the_pages_token_cannot_rent_sell_or_move_money(page, nodes):
    headers = {"authorization": f"Bearer {page.evaluate(TOKEN)}"}
    calls = ["POST leases", "POST offers", "DELETE offers", "POST jobs", "POST tickets", "GET wallet"]
    with httpx.Client(
        base_url=nodes.gamer.status["api"], headers=headers, trust_env=False, timeout=60
    ) as http:
        assert http.get("/v1/cards").status_code == 200
        for method, name in map(str.split, calls):
            assert http.request(method, f"/v1/{name}").status_code == 401, name
    assert json.loads(nodes.gamer.home.api_file.read_text())["token"] not in page.evaluate(TOKEN)


def test_a_new_node_says_what_to_do_and_the_page_outlives_its_restart(browse, daemon):
    node = daemon().up()
    page = browse(node.client.ticket()["url"])
    expect(page.locator("#cards")).to_contain_text("gpumarket sell")
    for words in ("Nothing earned", "No leases yet", "Nothing is on sale", "No prices yet", "No money moves"):
        expect(page.get_by_text(words)).to_be_visible()
    assert page.errors == []

    node.kill()
    expect(page.get_by_role("alert")).to_contain_text("The node does not answer")
    page.get_by_role("button", name="Pause selling").click()
    expect(page.locator("#hero")).to_contain_text("did not confirm")

    node.hub_up().up("--hub", node.hub["url"])
    expect(page.locator("#link")).to_have_text("Live")
    expect(page.locator("#trouble")).to_be_empty()
    expect(page.locator("#earnings")).to_contain_text("Credit is never paid out")


def test_every_ended_lease_can_be_reached_a_page_at_a_time(browse, daemon):
    seller = daemon("seller").up()
    seller.sell([offer("A10", "0.50")])
    buyer = daemon("buyer").up(peer=seller)
    wait_for(lambda: buyer.client.search({}))
    made = [buyer.client.release(buyer.client.rent({})["id"])["id"] for _ in range(47)]
    page = browse(buyer.client.ticket()["url"])
    older, newer = (page.get_by_role("button", name=name) for name in ("Older", "Newer"))

    def expect_page(start, size):
        ids = made[::-1][start : start + size]
        expect(rows(page, "Leases").first).to_have_attribute("data-key", f"buyer {ids[0]}")
        keys = rows(page, "Leases").evaluate_all("rows => rows.map((row) => row.dataset.key)")
        assert keys == [f"buyer {each}" for each in ids]

    expect_page(0, 5)
    expect(newer).to_be_disabled()
    for start in (5, 25, 45):
        older.click()
        expect_page(start, 20)
    expect(older).to_be_disabled()
    expect(older).to_be_focused()
    newer.click()
    expect_page(25, 20)
    assert page.errors == []
    assert not [each.url for each in page.requests if each.url.endswith("/v1/leases")]
