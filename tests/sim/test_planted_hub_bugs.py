"""The checker of promise 7 can fail at the hub: a bug is planted there, and it must be named."""

from contextlib import suppress
from dataclasses import replace

import trio

from gpumarket.hub import redemption
from gpumarket.hub.books import Books, Pocket
from gpumarket.hub.holds import Holds
from gpumarket.hub.treasury import Treasury
from gpumarket.lease.voucher import Voucher
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.records.errors import CannotDo
from gpumarket.records.record import Record
from sim.actors.cheats import Embezzler
from sim.checks import check
from sim.checks.hub import the_hub_pays_what_was_signed_and_funded
from sim.fakes.chain import SimChain, address_of
from sim.market import offer, open_market
from sim.run import calm_down
from tests.support.planting import story_tests, wrap


async def story():
    async with open_market() as market:
        hub = await market.add_hub(usdc=True, fee_bps=300, hold_ms=60_000)
        seller = await market.add("seller", sells=offer("A10", "3.6"))
        thief, buyer = market.machine("thief"), await market.add("buyer")
        thief.conduct = Embezzler(thief)
        await thief.start()
        thief.sell(offer("T4", "3.6"))
        await hub.fund(buyer.key, "0.45")
        with suppress(CannotDo):
            await buyer.rent(gpu="A10")
            await buyer.rent(gpu="T4", term_ms=200_000)
            await trio.sleep(60)
            await seller.node.wallet.register(address_of(seller.key))
            await seller.node.wallet.withdraw(None)
        await trio.sleep(30)
        hub.crash()
        await trio.sleep(300)
        await calm_down(market)
        return check(market.evidence)


def believes_any_voucher(patch):
    def verified(original, value, agreement):
        with suppress(ValueError):
            voucher = Voucher.read(Record.read(value))
            if voucher.record.signers() == [agreement.seller]:
                return voucher
        return original(value, agreement)

    wrap(patch, Voucher, "verified", verified)


def backs_holds_with_money_that_is_not_there(patch):
    def cover(original, self, row, covers):
        if covers > row.covers > 0:
            self._books.sql.write("UPDATE accounts SET balance = balance + ? WHERE pocket = 'free'", [covers])
        original(self, row, covers)

    wrap(patch, Holds, "cover", cover)


def takes_too_high_a_fee(patch):
    wrap(patch, redemption, "fee_on", lambda fee_on, total, bps: fee_on(total, bps) + total // 10_000)


def pays_the_buyer_in_place_of_the_seller(patch):
    def move(original, self, why, subject, source, target, amount):
        original(
            self,
            why,
            subject,
            source,
            source._replace(pocket=Pocket.FREE) if why == "rent" else target,
            amount,
        )

    wrap(patch, Books, "move", move)


def serves_past_its_hold(patch):
    patch.setattr(LiveLeases, "cover", lambda *_: None)


def signs_without_saving_its_hold(patch):
    wrap(patch, LiveLeases, "grant", lambda grant, self, lease, record, _: grant(self, lease, record, None))


def forgets_to_redeem_the_last_voucher(patch):
    wrap(patch, Redeemer, "_after", lambda after, *args: replace(after(*args), cleared_ms=10**9))
    wrap(patch, redemption.Claim, "read", lambda read, value: read(value)._replace(served_ms=15_000))


def pays_out_what_nobody_asked_for(patch):
    async def send(original, self, transfer):
        await original(self, transfer)
        if transfer.source == self.vault.address:
            self.mine(transfer._replace(nonce="again"))

    wrap(patch, SimChain, "send", send)


def sends_before_it_commits(patch):
    async def accept(original, self, payer, transfer):
        await self.chain.send(transfer)
        await original(self, payer, transfer)

    wrap(patch, Treasury, "_accept", accept)


BUGS = {
    believes_any_voucher: "signed",
    backs_holds_with_money_that_is_not_there: "which back holds",
    takes_too_high_a_fee: "fee",
    pays_the_buyer_in_place_of_the_seller: "the signed records",
    serves_past_its_hold: "with a hold of",
    signs_without_saving_its_hold: "before its hold was saved",
    forgets_to_redeem_the_last_voucher: "and was paid",
    pays_out_what_nobody_asked_for: "who asked for",
    sends_before_it_commits: "had not committed",
}

CHECKED = {plant: (the_hub_pays_what_was_signed_and_funded, told) for plant, told in BUGS.items()}
test_with_no_bug_the_story_breaks_no_promise, test_a_planted_bug_is_caught = story_tests(story, CHECKED)
