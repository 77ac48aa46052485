"""One `rent`'s way through the book."""

from collections import Counter
from collections.abc import Callable, Collection

from attrs import define

from gpumarket.lease.agreement import Limits
from gpumarket.lease.lease import Lease, Role, Sponsor
from gpumarket.lease.messages import Code, Refusal
from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.search.index import Match
from gpumarket.market.search.request import Request
from gpumarket.node.buyer.chooser import MAX_ATTEMPTS, Chooser
from gpumarket.node.buyer.preference import Preference
from gpumarket.node.buyer.race import STALE_BOOK, Failure, in_words
from gpumarket.node.buyer.reservations import Reservations
from gpumarket.node.core.wallet import Unfunded
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id

_TRIES_PER_OFFER = 3
_TRIES_PER_SELLER = 8


@define(eq=False, slots=False)
class Shopping:
    """Owns what one rent has tried. It asks every seller once before it asks any again."""

    _own_key: str
    _is_private: bool
    _chooser: Chooser
    _reservations: Reservations
    _request: Request
    _limits: Limits
    _sponsor: Sponsor
    _intent: str
    _save_intent: Callable[[], None]
    _shunned: set[str]
    _preference: Preference | None

    def __attrs_post_init__(self) -> None:
        self.failures: dict[str, str] = {}
        self.cannot_pay: CannotDo | None = None
        self._tries: Counter[str] = Counter()
        self._refusals: Counter[AskKey] = Counter()
        self._refused_asks: set[str] = set()
        self._over_share = 0  # One seller's word for it is not enough.
        # A hold grows with the rate and the credit window. These pairs of them were too much, as were these asks.
        self._too_dear: list[tuple[int, int]] = []
        self._unaffordable: set[AskKey] = set()

    async def next_match(self, silent: Collection[str]) -> Match | None:
        if self._tries.total() + len(self._too_dear) >= MAX_ATTEMPTS:
            return None
        for most in sorted({0, *self._tries.values()} - {_TRIES_PER_SELLER}):

            def skip(ask: Ask, most: int = most) -> bool:
                return self._tries[ask.seller] > most or ask.seller in silent or self._is_spent(ask)

            for match in await self._chooser.choose(self._request, skip, self._preference, self._tries):
                return match
        return None

    async def draft(self, match: Match) -> Lease:
        agreement = await self._reservations.agreement(
            match, self._limits, use_hub=self._may_afford(match.ask)
        )
        return Lease(Role.BUYER, agreement, match.offer.gpu.title, intent=self._intent, sponsor=self._sponsor)

    def save(self, match: Match, draft: Lease) -> Lease:
        (saved,) = self._reservations.save([draft], self._save_intent)
        self._tries[match.ask.seller] += 1
        return saved

    def note_shortage(self, match: Match, error: CannotDo, *, is_last_hope: bool) -> None:
        self.cannot_pay = self.cannot_pay or error
        self._unaffordable.add(match.ask.key)
        if (
            match.ask.seller not in self.failures
        ):  # If it was asked, it keeps its turn, since it may take IOUs.
            del self._tries[match.ask.seller]
        is_short = isinstance(error, Unfunded)
        self._too_dear.append((match.rate, match.offer.terms.credit_window_ms) if is_short else (0, 0))

    def note_failure(self, match: Match, failure: Failure) -> None:
        code = failure.code if isinstance(failure, Refusal) else None
        self._over_share += code == Code.OVER_SHARE and self._is_private
        if self._over_share > 1:
            raise CannotDo(Code.OVER_SHARE.value, str(failure))
        if code == Code.CHANGED and not self.failures:  # Its new price may still be the best.
            self._tries[match.ask.seller] -= 1
        self.failures[match.ask.seller] = in_words(failure)
        self._refusals[match.ask.key] += 1
        self._refused_asks.add(match.ask.id)
        if code not in STALE_BOOK:
            self._shunned.add(match.ask.seller)

    def why_not(self) -> CannotDo:
        told = "".join(f"\n  {short_id(seller)} {why}" for seller, why in list(self.failures.items())[:5])
        return CannotDo(
            "refused", f"{self._refusals.total()} tried, and no seller would take the lease.{told}"
        )

    def _may_afford(self, ask: Ask) -> bool:
        if not self._too_dear:
            return True
        if ask.offer is None or ask.key in self._unaffordable:
            return False
        least = ask.offer.pricing.floor(self._request.count), ask.offer.terms.credit_window_ms
        return not any(least[0] >= rate and least[1] >= window_ms for rate, window_ms in self._too_dear)

    def _is_spent(self, ask: Ask) -> bool:
        if ask.seller == self._own_key or ask.seller in self._shunned or ask.id in self._refused_asks:
            return True
        can_pay = self._may_afford(ask) or ask.takes_ious_from(self._own_key)
        return not can_pay or self._refusals[ask.key] >= _TRIES_PER_OFFER
