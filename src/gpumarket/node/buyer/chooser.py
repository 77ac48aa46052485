"""The order in which a buyer tries sellers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from random import Random
from statistics import median

from attrs import define

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.search.index import Match
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE, Steps, for_each, in_order
from gpumarket.node.buyer.card_proofs import CardProofs
from gpumarket.node.buyer.preference import Estimate, Preference, Suspicion
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.core.pacing import paced
from gpumarket.node.core.standings import Standings
from gpumarket.ports.clock import Clock
from gpumarket.records.units import DAY_MS

MAX_ATTEMPTS = 128
# Fresh keys can fill the top of a book with asks that lead nowhere. So once this many strangers have failed,
DRAW_AFTER = 2  # the next is drawn from those that are better than the best known seller,
KNOWN_AFTER = 4  # known sellers come first,
LEAP_AFTER = 64  # and with none of those, it is drawn from ever more of the cheapest.

_SHORTLIST, _DRAWN_FROM, _MOST_LEAPT = 64, 256, 4096
_OFFERS_EACH = 4
_ESTIMATES_AT_ONCE = 256
_LONG_WINDOW_MS = 1_800_000
_MOST_SPEED = 4  # Times that of the typical card. Few jobs wait for arithmetic alone.

Skip = Callable[[Ask], bool]
Pick = Callable[[list[Match]], Steps[list[Match]]]


@define(eq=False, slots=False)
class Chooser:
    """Ranks by price, or for work by its expected cost. Sellers that have lately failed this buyer come last."""

    _clock: Clock
    _random: Random
    _own_key: str
    _shortlist: Shortlist
    _standings: Standings
    _proofs: CardProofs
    _is_known: Callable[[str], bool]

    async def choose(
        self,
        request: Request,
        skip: Skip,
        preference: Preference | None,
        failed: Collection[str],
        pick: Pick | None = None,
        *,
        from_all: bool = False,
    ) -> list[Match]:
        """The first, or what `pick` first finds in ever longer rankings. This order has lost `failed` sellers."""
        preference = None if request.by_price else preference
        suspects = preference.suspects if preference else {}
        failed = () if request.by_price else {*failed, *(preference.false_starts if preference else ())}
        strangers = sum(not self._is_known(seller) for seller in failed)

        def is_last(ask: Ask) -> bool:
            return not request.by_price and (
                suspects.get(ask.seller) is Suspicion.NEVER_RAN or self.is_last(ask)
            )

        tiers = [lambda ask: is_last(ask) or skip(ask)] * (not request.by_price) + [skip]
        if strangers >= KNOWN_AFTER:
            tiers.insert(0, lambda ask: not self._is_known(ask.seller) or is_last(ask) or skip(ask))
        leap = min(2 ** ((strangers - LEAP_AFTER) // 4 + 1), _MOST_LEAPT) if strangers >= LEAP_AFTER else 0
        most = leap or (_DRAWN_FROM if strangers >= DRAW_AFTER else _SHORTLIST)
        favourites = self._favourites(preference) if preference or strangers >= DRAW_AFTER else ()
        each = None if from_all else _OFFERS_EACH if preference else 1
        for is_out in tiers:
            for limit in (None,) if from_all else (most, None):
                found = await self._shortlist.preferred(request, limit, is_out, favourites, each)
                # At random among equals, so that buyers do not all run at the same seller.
                await paced(self._shuffle(found))
                ranked = await self._ranked(found, preference)
                if strangers >= DRAW_AFTER:
                    self._draw(ranked, leap)
                ranked = await paced(in_order(ranked, lambda match: is_last(match.ask)))
                if chosen := await paced(pick(ranked)) if pick else ranked[:1]:
                    return chosen
                if len(found) < most:
                    break
        return []

    async def by_cost(
        self, request: Request, limit: int | None
    ) -> tuple[list[Match], dict[AskKey, Estimate]]:
        """As a job of which nothing is known would rank them."""
        most, each = (limit + _DRAWN_FROM, _OFFERS_EACH) if limit else (None, None)
        found = await self._shortlist.preferred(request, most, lambda _: False, self._favourites(None), each)
        await self._standings.refresh(match.ask.seller for match in found)
        estimates = await paced(self._estimates(found, Preference()))
        found = await paced(
            in_order(found, lambda each: (self.is_last(each.ask), estimates[each.ask.key].cost))
        )
        return found[:limit], estimates

    async def has_other(self, request: Request, sellers: Collection[str]) -> bool:
        """Whether a seller is worth leaving these for."""

        def skip(ask: Ask) -> bool:
            return ask.seller == self._own_key or ask.seller in sellers or self.is_last(ask)

        return bool(await self._shortlist.best(request, 1, skip))

    def is_last(self, ask: Ask) -> bool:
        proof = self._proofs.of(ask)
        has_failed = proof is not None and proof.failed and self._clock.now_ms() - proof.at_ms < 7 * DAY_MS
        # A seller that vanishes holds a job for its credit window, and the buyer's money for 3½ of them.
        is_lax = ask.offer is not None and ask.offer.terms.credit_window_ms > _LONG_WINDOW_MS
        if is_lax and not self._is_known(ask.seller):
            return True
        return has_failed or self._standings.records.is_last(ask.seller)

    async def _ranked(self, matches: Sequence[Match], preference: Preference | None) -> list[Match]:
        """Equals keep their order."""
        if preference is None:
            return await paced(in_order(matches, attrgetter("rate")))
        if len(matches) > 1:
            await self._standings.refresh(match.ask.seller for match in matches[: _DRAWN_FROM + _SHORTLIST])
        return await paced(self._by_preference(matches, preference))

    def _by_preference(self, matches: Sequence[Match], preference: Preference) -> Steps[list[Match]]:
        estimates, by_seller = (yield from self._estimates(matches, preference)), dict[str, Estimate]()
        ranked = yield from in_order(
            matches,
            lambda match: ((each := estimates[match.ask.key]).cost, -each.saved_ms, sum(each.outlook)),
        )
        yield from for_each(
            ranked, lambda match: by_seller.setdefault(match.ask.seller, estimates[match.ask.key])
        )
        preference.estimates = by_seller
        preference.cheapest = estimates[min(ranked, key=attrgetter("rate")).ask.key] if ranked else None
        return ranked

    def _estimates(self, matches: Sequence[Match], preference: Preference) -> Steps[dict[AskKey, Estimate]]:
        """A card with no proof is taken for a typical one of its model, or else of all that have one."""
        preference.cheapest_rate = min(map(attrgetter("rate"), matches), default=0)
        shown, by_model = dict[AskKey, float](), defaultdict[str, list[float]](list)
        estimates: dict[AskKey, Estimate] = {}

        def note(match: Match) -> None:
            if (proof := self._proofs.of(match.ask)) and proof.passed and proof.gflops:
                shown[match.ask.key] = proof.gflops
                by_model[match.offer.gpu.title].append(proof.gflops)

        def estimate(match: Match) -> None:
            gflops = shown.get(match.ask.key) or of_model.get(match.offer.gpu.title, typical)
            speed = min(max(gflops / typical, 1 / _MOST_SPEED), _MOST_SPEED)
            outlook = self._standings.outlook(match.ask.seller, match.rate)
            estimates[match.ask.key] = preference.estimate(match, outlook, speed)

        yield from for_each(matches, note)
        typical = median(shown.values() or [1])
        of_model = {title: median(all_gflops) for title, all_gflops in by_model.items()}
        yield from for_each(matches, estimate, _ESTIMATES_AT_ONCE)
        return estimates

    def _shuffle(self, matches: list[Match]) -> Steps[None]:
        """Each step's worth among themselves. They come by price, so equals are together."""
        for at in range(0, len(matches), ASKS_AT_ONCE):
            if at:
                yield
            self._random.shuffle(some := matches[at : at + ASKS_AT_ONCE])
            matches[at : at + ASKS_AT_ONCE] = some

    def _favourites(self, preference: Preference | None) -> set[str]:
        """They may be worth more than cheaper ones."""
        return {*self._standings.records.regulars(_DRAWN_FROM), *(preference.saved_ms if preference else ())}

    def _draw(self, ranked: list[Match], leap: int) -> None:
        """So a new honest seller gets its turn, however many liars are cheaper."""
        known = next(
            (at for at, each in enumerate(ranked[: 2 * _MOST_LEAPT]) if self._is_known(each.ask.seller)), leap
        )
        ranked[:known] = self._random.sample(ranked[:known], len(ranked[:known]))
