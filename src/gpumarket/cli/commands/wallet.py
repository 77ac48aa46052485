"""Commands for this node's money at its hub."""

import time
import uuid
from contextlib import suppress
from typing import Annotated

import typer

from gpumarket.cli.display.money import print_wallet, print_withdrawals
from gpumarket.cli.display.output import advise, print_json, usd
from gpumarket.cli.options.common import AsJson, Ref, client_of, exact_usd, text_option, typed, wants_json
from gpumarket.client.home import typed_path
from gpumarket.records.errors import CannotDo, within
from gpumarket.records.money import read_usd

wallet = typer.Typer()

_WAIT_S = {"waiting": 3, "sending": 30}  # For a withdrawal in each state.


@wallet.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the balance and the holds at the hub. Its commands move money in and out.

    Example: gpumarket wallet
    """
    if context.invoked_subcommand is None:
        found = client_of(context).wallet()
        (print_json if as_json else print_wallet)(found)
        if not as_json and not any(
            map(read_usd, (found["balance_usd"], found["held_usd"], found["arriving_usd"]))
        ):
            grant = "ask the hub's operator to run `gpumarket hub credit KEY USD` with the key above"
            advise(
                f"To rent, {grant if found['kind'] == 'credit' else 'fund it with `gpumarket wallet fund`'}."
            )


@wallet.command()
def fund(
    context: typer.Context,
    amount: Annotated[str, typer.Argument(metavar="USD", help="How much to pay in.", show_default=False)],
    key_file: Annotated[str, text_option("--key-file", "FILE", "The private key of the account that pays.")],
    as_json: AsJson = False,
) -> None:
    """Pay USDC into the balance, over x402. The hub pays the gas.

    Example: gpumarket wallet fund 20 --key-file ~/usdc.key
    """
    from gpumarket.lease.hub.hub_record import Vault
    from gpumarket.settlement.evm_key import load_account
    from gpumarket.settlement.funding import Order, buy_pass

    exact, client = exact_usd(amount), client_of(context)
    signed = client.order_pass(exact)
    with within("--key-file"):
        account = load_account(typed_path(key_file))
    vault = Vault(**signed["vault"])
    advise(f"Paying {usd(exact)} of the token {vault.token} on {vault.network}, from {account.address}.")
    order = Order(
        signed["url"],
        signed["signature"],
        signed["payer"],
        read_usd(exact),
        signed["hub"],
        vault,
        signed["ca_file"],
    )
    record = buy_pass(order, account, lambda: advise("Waiting for the hub and the chain."))
    try:
        found = client.wallet()
        if not found["address"]:
            found = client.set_address(account.address)
            advise("Refunds go back to that address, unless `gpumarket wallet address` changes it.")
    except CannotDo as error:
        raise CannotDo(
            error.code, f"the payment arrived, as the pass {record.id}. But then {error}"
        ) from None
    if wants_json(context, as_json):
        print_json({**found, "pass": record.to_json()})
    else:
        print_wallet(found)


@wallet.command()
def withdraw(
    context: typer.Context,
    amount: Annotated[
        str | None, typer.Argument(metavar="USD", help="Without it, all that can be.", show_default=False)
    ] = None,
    note: Annotated[
        str | None, text_option("--note", "TEXT", "At a credit hub: how its operator is to pay you.")
    ] = None,
    ref: Ref = None,
    as_json: AsJson = False,
) -> None:
    """Have money sent to the payout address. At a credit hub, ask its operator to pay out your earnings.

    Example: gpumarket wallet withdraw 5
    """
    exact, client, ref = typed("USD", amount, exact_usd), client_of(context), ref or uuid.uuid4().hex
    is_credit = (hub := client.status()["hub"]) is not None and hub["kind"] == "credit"
    try:
        sent = client.withdraw(exact, ref, note)
    except CannotDo as error:
        if error.code in ("hub_unreachable", "no_answer"):
            advise(f"It may have been taken. With `--ref {ref}` it is safe to repeat.")
        raise
    began = time.monotonic()
    # One that is still waiting after a moment is held up by a new address or the operator, which takes long.
    while not is_credit and time.monotonic() - began < _WAIT_S.get(sent["state"], 0):
        time.sleep(0.25)
        with suppress(CannotDo):
            sent = next((each for each in client.wallet()["withdrawals"] if each["ref"] == ref), sent)
    if wants_json(context, as_json):
        print_json(sent)
    else:
        print_withdrawals([sent], is_credit)
    if sent["state"] == "returned":
        cause = "the operator refused it" if is_credit else "the hub could not send it"
        raise CannotDo("payout_failed", f"{cause}, and it is back in the balance.")
    if sent["state"] != "sent" and is_credit:
        advise("It is set aside until the hub's operator pays or refuses it. `gpumarket wallet` shows which.")
    elif sent["state"] != "sent":
        advise(
            "It is set aside, and the hub sends it when it can. `gpumarket wallet` shows what it waits for."
        )


@wallet.command()
def address(
    context: typer.Context,
    to: Annotated[str, typer.Argument(metavar="ADDRESS", help="0x and 40 hex digits.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Set where payouts and refunds go. After a change they wait for 24 hours.

    Example: gpumarket wallet address 0xYourAddress
    """
    (print_json if wants_json(context, as_json) else print_wallet)(client_of(context).set_address(to))
