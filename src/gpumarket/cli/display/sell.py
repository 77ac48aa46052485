"""What `sell` tells an owner before it lists anything, and afterwards."""

from collections.abc import Callable, Iterator, Sequence

from gpumarket.cli.display.cards import tell_why_off_sale
from gpumarket.cli.display.output import MONEY, advise, counted, hanging, usd
from gpumarket.records.errors import quoted
from gpumarket.records.keys import short_id
from gpumarket.records.units import format_duration
from gpumarket.schema.selling import CardJson, OfferJson, PlanJson, PlannedJson
from gpumarket.schema.status import StatusJson

_MOST_SHOWN = 8


def tell_plan(plan: PlanJson, node: StatusJson, *, is_allowing: bool) -> None:
    offers = plan["offers"]
    lines = [
        *(line for offer in offers[:_MOST_SHOWN] for line in _cards(offer)),
        *([("", f"and {len(offers) - _MOST_SHOWN} more")] if len(offers) > _MOST_SHOWN else []),
        *(("Skipped", problem) for problem in plan["problems"] if offers[0]["detected"]),
        ("Market", _market(node)),
        *([("Clock", node["clock_warning"])] if node["clock_warning"] else []),
        ("Jobs", _jobs(offers[0], bool(node["hub"]) or is_allowing, bool(node["membership"]))),
        *_for_each("Proofs", offers, _proofs),
        (
            "Pay",
            _pay(node) + " It does not answer, so its fee is not known." * (plan.get("fee_bps", 0) is None),
        ),
        ("You", _owner(plan)),
        *([] if _is_blind(plan) else _for_each("Playing", offers, _playing)),
        *_for_each("Hours", offers, lambda o: f"{'; '.join(o['hours'])}, local time" if o["hours"] else ""),
        *_for_each(
            "Power", offers, lambda o: f"up to {w} W while leased" if (w := o.get("max_power_w")) else ""
        ),
        *_for_each(
            "Buyers", offers, lambda o: f"only {', '.join(map(short_id, k))}" if (k := o.get("only")) else ""
        ),
        *_for_each("Heat", offers, lambda o: f"up to {o['max_temp_c']} °C" if o["max_temp_c"] else ""),
        *(
            [("Sleep", f"A suspend would end a lease, since {plan['may_sleep']}")]
            if plan["may_sleep"]
            else []
        ),
    ]
    for name, text in lines:
        advise(hanging(f"{name:<9}", text))
    advise("")


def tell_outcome(listed: Sequence[OfferJson], cards: Sequence[CardJson], others: Sequence[OfferJson]) -> None:
    source = "detected" if listed[0]["detected"] else "declared"
    advise(f"Listed {counted(len(listed), 'offer')}, with {source} cards.")
    tell_why_off_sale(cards)
    for other in others[:_MOST_SHOWN]:
        advise(f"Still on sale: {other['gpu']}. To withdraw it, run `gpumarket unsell {other['id']}`.")
    for hidden in (item for item in listed if not item["on_sale"]):
        advise(f"Nobody can rent {quoted(hidden['id'])} while its stock is {hidden['offer']['stock']}.")
    if unstated := [quoted(item["id"]) for item in listed if item["vram_mb"] is None]:
        advise(f"With no gpu.vram_mb, a request for --vram will not find {', '.join(unstated[:3])}.")
    if any("Graphics Device" in item["gpu"] for item in listed):
        advise(
            "The driver does not name a card, so --gpu will not find it. Update the driver, or use --offer."
        )
    advise("`gpumarket pause` takes the cards back at any time. `gpumarket ui` shows them.")


def _cards(offer: PlannedJson) -> Iterator[tuple[str, str]]:
    memory = f", {offer['vram_mb'] / 1024:.4g} GB" if offer["vram_mb"] else ""
    name = offer["offer"]["name"] if offer["detected"] else offer["gpu"]
    yield "Cards", f"{offer['cards']} x {name}{memory}, {'detected' if offer['detected'] else 'declared'}"
    each = "one card" if offer["count"] == 1 else f"{offer['count']} cards"
    yield "Price", f"{usd(offer['usd_per_hour'])} an hour for {each}, {offer['price_basis']}"
    if (kept := offer.get("after_fee_usd")) not in (None, offer["usd_per_hour"]):
        yield "You get", f"{usd(kept)} an hour, after the hub's fee"


def _market(node: StatusJson) -> str:
    if not node["peers"]:
        join = "To join a market: `gpumarket up --join INVITE`."
        return f"{node['market']}. No peer is connected yet, so no buyer will see them. {join}"
    routes = {
        "relay": " Buyers come through a relay.",
        "outbound": " With no relay, only they can rent from it.",
    }
    only = routes.get(node["route"], "")
    return f"{node['market']}, joined through {counted(node['peers'], 'peer')}.{only}"


def _jobs(offer: PlannedJson, has_buyers: bool, is_private: bool) -> str:
    words = [_whose_jobs(offer, has_buyers, is_private)]
    if offer["jobs"] and offer.get("egress") is False:
        words.append("They have no internet. With --egress, buyers can download packages and models.")
    if offer["jobs"] and (mbps := offer.get("bandwidth_mbps")):
        words.append(f"A job of a group may use {mbps} Mbit/s each way.")
    return " ".join([*words, *(f"However, {why}" for why in shortfalls_of(offer))])


def shortfalls_of(offer: OfferJson) -> list[str]:
    """What its jobs lack, and why."""
    return [*filter(None, (offer.get("no_capabilities"), offer.get("no_network")))]


def _whose_jobs(offer: PlannedJson, has_buyers: bool, is_private: bool) -> str:
    if offer["no_jobs"]:
        return f"No jobs are offered: {offer['no_jobs']}"
    if not offer["devices"]:
        return "It runs no jobs. For that, name each card with --device."
    if is_private:
        return "They can run, for every member of this private market."
    who = "for buyers who pay through your hub, or whom you name with --allow KEY"
    return f"They can run, {who}." if has_buyers else f"They can run, but only {who}. So far, nobody."


def _proofs(offer: PlannedJson) -> str:
    if why := offer.get("no_proofs"):
        return f"Buyers who ask for --verified will pass these cards over: {why}"
    return "A buyer may test the cards for a few seconds before paying." if offer.get("can_prove") else ""


def _pay(node: StatusJson) -> str:
    if hub := node["hub"]:
        return f"Buyers pay in {MONEY[hub['kind']]}, through the hub at {hub['url']}."
    return "Buyers pay in signed IOUs: no money moves. To be paid: `down`, then `up --hub URL`."


def _owner(plan: PlanJson) -> str:
    offers, instead = plan["offers"], "Set --hours, or run `gpumarket pause` before you play."
    if _is_blind(plan):
        return f"WSL2 cannot see Windows' programs without the companion, so a game will NOT stop a job. {instead}"
    if plan["wsl"] and not all(offer["meters_owner"] for offer in offers):
        return (
            "Windows gives no GPU counters, so only a Steam game, or one named with --playing, stops a job."
        )
    if all(offer["meters_owner"] for offer in offers):
        return (
            "Start a game, and the cards are yours again within seconds. "
            "A job can crowd out a light one: name that with --playing."
        )
    if all(offer["sees_owner"] for offer in offers):
        return (
            "This driver gives no load for each program, so a game in a browser, or one with under 512 MiB of the "
            "card, will NOT stop a job. Name it with --playing, or run `gpumarket pause` before you play."
        )
    return f"Your own use of these cards cannot be seen, so it will NOT end a lease. {instead}"


def _is_blind(plan: PlanJson) -> bool:
    return plan["wsl"] and not all(offer["sees_owner"] for offer in plan["offers"])


def _playing(offer: PlannedJson) -> str:
    names = ["any Steam game" if each == "steamlaunch" else each for each in offer["playing"]]
    text = (
        f"The cards are yours while {' or '.join(names)} runs, and for {format_duration(offer['quiet_ms'])} after. "
        "`--playing none` turns that off."
    )
    return text if names else ""


def _for_each(
    name: str, offers: Sequence[PlannedJson], describe: Callable[[PlannedJson], str]
) -> list[tuple[str, str]]:
    """Offers keep their earlier rules, which may differ. Only then are they named."""
    texts = {offer["id"]: describe(offer) for offer in offers}
    if len(set(texts.values())) == 1:
        return [(name, text) for text in set(texts.values()) if text]
    return [(name, f"{key}: {text or 'no rule'}") for key, text in texts.items()][:_MOST_SHOWN]
