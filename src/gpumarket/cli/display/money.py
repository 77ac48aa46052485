"""The wallet and the hub, for people."""

from datetime import UTC, datetime

from gpumarket.cli.display.output import MONEY, counted, print_pairs, print_table, say
from gpumarket.records.keys import short_id
from gpumarket.records.money import read_usd
from gpumarket.records.units import format_duration
from gpumarket.schema.money import HubJson, WalletJson, WithdrawalJson

_WITHDRAWALS_SHOWN = 5
_CASH_OUT_STATES = {"waiting": "waiting for the operator", "sent": "paid", "returned": "refused"}
_CASH_OUT_RULES = {"earned": "of earnings", "all": "of any credit", "none": "none"}


def print_wallet(wallet: WalletJson) -> None:
    pairs = [
        ("hub", f"{wallet['hub_url']}, which keeps {MONEY[wallet['kind']]}"),
        ("key", wallet["key"]),
        ("balance", wallet["balance_usd"]),
        ("held", wallet["held_usd"]),
    ]
    if wallet["kind"] == "usdc":
        address, usable_at = wallet["address"] or "none yet", wallet["address_usable_at"]
        if usable_at and datetime.fromisoformat(usable_at) > datetime.now(UTC):
            address += f", from {minute(usable_at)}"
        moving = (("arriving", wallet["arriving_usd"]), ("leaving", wallet["leaving_usd"]))
        pairs += [pair for pair in moving if read_usd(pair[1])]
        pairs += [("paid out", wallet["paid_out_usd"]), ("address", address)]
        if wallet["frozen"]:
            pairs.append(("payouts", "frozen, until the hub's books agree with the chain"))
    else:
        amounts = {
            "withdrawable": wallet.get("withdrawable_usd"),
            "leaving": wallet["leaving_usd"],
            "paid out": wallet["paid_out_usd"],
        }
        pairs += [(name, amount) for name, amount in amounts.items() if amount and read_usd(amount)]
    print_pairs(pairs)
    if wallet["holds"]:
        say()
        holds = [(short_id(h["lease"]), h["held_usd"], minute(h["redeem_by"])) for h in wallet["holds"]]
        print_table(("LEASE", ">HELD", "LAPSES, IF NOT REDEEMED"), holds)
    if wallet["withdrawals"]:
        say()
        print_withdrawals(wallet["withdrawals"][:_WITHDRAWALS_SHOWN], wallet["kind"] == "credit")


def print_withdrawals(withdrawals: list[WithdrawalJson], is_credit: bool) -> None:
    """Lines and not a table, which would fold a transaction's id so that it cannot be copied."""
    for each in withdrawals:
        state = _CASH_OUT_STATES.get(each["state"], each["state"]) if is_credit else each["state"]
        say(
            f"withdrawal of {each['usd']}: {state}"
            + (f", as\n  {each['transaction']}" if each["transaction"] else "")
        )
        if reply := each.get("reply"):
            print_pairs([("  the operator says:", reply)])


def print_hub(hub: HubJson) -> None:
    pairs: list[tuple[str, object]] = [
        ("url", hub["url"]),
        ("key", hub["key"]),
        ("pid", hub["pid"]),
        ("name", hub["name"]),
        ("keeps", MONEY[hub["kind"]]),
        ("fee", f"{hub['fee_bps']} basis points"),
        ("holds", f"{format_duration(hub['hold_ms'])} of rent"),
    ]
    if every_ms := hub.get("redeem_every_ms"):
        pairs.append(("sellers", f"redeem every {format_duration(every_ms)}"))
    if vault := hub["vault"]:
        pairs += [("token", f"{vault['token']} on {vault['network']}"), ("vault", vault["address"])]
        pairs.append(("payouts", f"frozen: {hub['frozen']}" if hub["frozen"] else "open"))
    if rule := hub.get("cash_out"):
        waiting = f", {hub['cash_outs_waiting']} waiting: see `gpumarket hub cash-outs`" * bool(
            hub["cash_outs_waiting"]
        )
        pairs.append(("cash-outs", _CASH_OUT_RULES[rule] + waiting))
    if database := hub.get("database"):
        pairs.append(("database", database["url"]))
        if database["error"]:
            pairs.append(("", f"it fails, and callers are told to try later: {database['error']}"))
        else:
            leader = "this one" if database["leads"] else "another"
            pairs.append(("processes", f"{database['processes']}, and {leader} does the background work"))
    if disk_error := hub.get("disk_error"):
        pairs.append(("disk", disk_error))
    if hub["chain_error"]:
        pairs.append(("chain", hub["chain_error"]))
    if hub["events_waiting"]:
        pairs.append(
            ("webhook", f"{counted(hub['events_waiting'], 'event')} waiting. {hub['webhook_error'] or ''}")
        )
    print_pairs(pairs)


def minute(instant: str) -> str:
    return f"{instant[:10]} {instant[11:16]} UTC"
