"""The wallet and the hub, for people."""

from datetime import UTC, datetime

from gpumarket.cli.display.output import counted, print_pairs, print_table, say
from gpumarket.cli.display.tables import MONEY
from gpumarket.records.keys import short_id
from gpumarket.records.money import read_usd
from gpumarket.records.units import format_duration
from gpumarket.schema.money import HubJson, WalletJson, WithdrawalJson

_WITHDRAWALS_SHOWN = 5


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
            address += f", from {_minute(usable_at)}"
        moving = (("arriving", wallet["arriving_usd"]), ("leaving", wallet["leaving_usd"]))
        pairs += [pair for pair in moving if read_usd(pair[1])]
        pairs += [("paid out", wallet["paid_out_usd"]), ("address", address)]
        if wallet["frozen"]:
            pairs.append(("payouts", "frozen, until the hub's books agree with the chain"))
    print_pairs(pairs)
    if wallet["holds"]:
        say()
        holds = [(short_id(h["lease"]), h["held_usd"], _minute(h["redeem_by"])) for h in wallet["holds"]]
        print_table(("LEASE", ">HELD", "LAPSES, IF NOT REDEEMED"), holds)
    if wallet["withdrawals"]:
        say()
        print_withdrawals(wallet["withdrawals"][:_WITHDRAWALS_SHOWN])


def print_withdrawals(withdrawals: list[WithdrawalJson]) -> None:
    """Lines and not a table, which would fold a transaction's id so that it cannot be copied."""
    for each in withdrawals:
        say(
            f"withdrawal of {each['usd']}: {each['state']}"
            + (f", as\n  {each['transaction']}" if each["transaction"] else "")
        )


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
    if vault := hub["vault"]:
        pairs += [("token", f"{vault['token']} on {vault['network']}"), ("vault", vault["address"])]
        pairs.append(("payouts", f"frozen: {hub['frozen']}" if hub["frozen"] else "open"))
    if disk_error := hub.get("disk_error"):
        pairs.append(("disk", disk_error))
    if hub["chain_error"]:
        pairs.append(("chain", hub["chain_error"]))
    if hub["events_waiting"]:
        pairs.append(
            ("webhook", f"{counted(hub['events_waiting'], 'event')} waiting. {hub['webhook_error'] or ''}")
        )
    print_pairs(pairs)


def _minute(instant: str) -> str:
    return f"{instant[:10]} {instant[11:16]} UTC"
