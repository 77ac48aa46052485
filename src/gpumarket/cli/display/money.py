"""The ledger, the wallet and the hub, for people and for spreadsheets."""

import csv
import sys
from datetime import UTC, datetime
from decimal import Decimal

from gpumarket.cli.display.output import counted, print_note, print_pairs, print_table, say
from gpumarket.cli.display.tables import MONEY
from gpumarket.records.errors import printable
from gpumarket.records.keys import short_id
from gpumarket.records.money import format_usd, read_usd
from gpumarket.records.units import format_duration
from gpumarket.schema.money import EntryJson, HubJson, LedgerJson, WalletJson, WithdrawalJson

_WITHDRAWALS_SHOWN = 5


def print_ledger(ledger: LedgerJson) -> None:
    rows = [
        (
            entry["started_at"][:10],
            short_id(entry["lease"]),
            short_id(entry["counterparty"]),
            f"{entry['count']} x {entry['gpu']}",
            format_duration(entry["billed_ms"]),
            ("+" if entry["role"] == "seller" else "-") * bool(Decimal(entry["paid_usd"]))
            + entry["paid_usd"],
            _how_far(entry),
        )
        for entry in ledger["entries"]
    ]
    if rows:
        print_table(("DAY (UTC)", "LEASE", "WITH", "CARDS", ">BILLED", ">USD", ""), rows, wrapping="CARDS")
        say()
    earned, ious, redeemed = map(read_usd, (ledger["earned_usd"], ledger["iou_usd"], ledger["redeemed_usd"]))
    totals = [("earned", ledger["earned_usd"])]
    if ledger["settlement"] == "hub" or earned > ious:
        fees = f" (the hub kept {ledger['fees_usd']})" if read_usd(ledger["fees_usd"]) else ""
        totals.append(("  redeemed", ledger["redeemed_usd"] + fees))
        parts = (("  not yet redeemed", earned - ious - redeemed), ("  in IOUs", ious))
        totals += [(name, format_usd(amount)) for name, amount in parts if amount > 0]
        totals.append(("paid out", ledger["paid_out_usd"] or "unknown: the hub does not answer"))
    totals.append(("spent", ledger["spent_usd"]))
    if read_usd(ledger["unpaid_usd"]):
        totals.append(("unpaid", f"{ledger['unpaid_usd']} (served, with no voucher yet)"))
    print_pairs(totals)
    print_note(ledger["notice"])


def _how_far(entry: EntryJson) -> str:
    if not entry["hub"]:
        return "IOU"
    if read_usd(entry["redeemed_usd"]) >= read_usd(entry["paid_usd"]):
        return "paid"
    return "due" if entry["role"] == "seller" else "signed"  # A buyer gets its receipt only at the end.


def print_ledger_csv(ledger: LedgerJson) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(EntryJson.__annotations__)
    writer.writerows([_cell(value) for value in entry.values()] for entry in ledger["entries"])


def _cell(value: object) -> str:
    """A spreadsheet runs what begins like a formula, even in quotes, and a card's name is a stranger's text."""
    text = "" if value is None else printable(str(value))
    text = text.replace(";", ",")  # A spreadsheet that splits at semicolons would begin a new cell there.
    return text if text[:1].isalnum() or not text else f"'{text}"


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
    if hub["chain_error"]:
        pairs.append(("chain", hub["chain_error"]))
    if hub["events_waiting"]:
        pairs.append(
            ("webhook", f"{counted(hub['events_waiting'], 'event')} waiting. {hub['webhook_error'] or ''}")
        )
    print_pairs(pairs)


def _minute(instant: str) -> str:
    return f"{instant[:10]} {instant[11:16]} UTC"
