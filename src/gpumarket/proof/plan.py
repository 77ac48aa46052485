"""The sizes of one proof, the work that they stand for, and the limits that a seller puts on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isqrt
from typing import NamedTuple, Self

from gpumarket.proof.floor import MOST_MEMORY_MB, Floor
from gpumarket.records.fields import Fields

PATCH = 8  # One mark stands for a square of the product with this side.
PANEL = 128  # The side of the product is a multiple of this.
ROW_WORDS = 128
ROW_BYTES = 4 * ROW_WORDS
PAGE_ROWS = 16  # One for each word of a ChaCha20 block.
PAGE_BYTES = PAGE_ROWS * ROW_BYTES
BLOCK_OPERATIONS = 1000  # In a ChaCha20 block.

MAX_CARDS = 64
MAX_SIDE = 81_920
MAX_PAGES = MOST_MEMORY_MB * 2**20 // PAGE_BYTES
MAX_WALKS = 2**21
MAX_PASSES = 16  # The buyer's work grows with them.

ROUND_S = 2  # What a timed round takes on a card that is exactly at its floor.
# A very low floor gets these sizes, and so more time.
_LEAST_SIDE = 384
_LEAST_WALKS = 256
_LEAST_PASSES = 2
_FILL_S = 1.2  # What filling should take a card that does integers at twice its floor, a quarter of its peak.


class Work(NamedTuple):
    """What one card does in a round."""

    operations: int = 0
    read_bytes: int = 0  # At random places in its memory.
    memory_mb: int = 0  # What it holds meanwhile.


@dataclass(frozen=True, slots=True)
class Plan:
    """Each size is for one card. Only the first five are sent, and the protocol fixes the rest."""

    cards: int
    side: int  # Of the product.
    pages: int  # Of the table.
    walks: int  # In each lap.
    passes: int = MAX_PASSES  # The ChaCha20 blocks that are added up for each word of the table.
    depth: int = 4096  # The terms in each element of the product.
    laps: int = 64
    steps: int = 32  # In each walk.
    opened_patches: int = 32  # These two are for all cards together.
    opened_walks: int = 16

    @classmethod
    def read(cls, fields: Fields) -> Self:
        plan = cls(
            cards=fields.integer("cards", 1, MAX_CARDS),
            side=fields.integer("side", PANEL, MAX_SIDE),
            pages=fields.integer("pages", 1, MAX_PAGES),
            walks=fields.integer("walks", 1, MAX_WALKS),
            passes=fields.integer("passes", 1, MAX_PASSES),
        )
        if plan.side % PANEL:
            fields.refuse("side", f"a multiple of {PANEL}")
        return plan

    def fields(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("cards", "side", "pages", "walks", "passes")}

    @property
    def patches(self) -> int:
        return (self.side // PATCH) ** 2

    @property
    def rows(self) -> int:
        return self.pages * PAGE_ROWS

    @property
    def memory_mb(self) -> int:
        return -(-self.pages * PAGE_BYTES // 2**20)

    @property
    def multiplying(self) -> Work:
        return Work(operations=2 * self.side**2 * self.depth)

    @property
    def filling(self) -> Work:
        return Work(self.pages * ROW_WORDS * self.passes * BLOCK_OPERATIONS, memory_mb=self.memory_mb)

    @property
    def walking(self) -> Work:
        return Work(read_bytes=self.laps * self.walks * self.steps * ROW_BYTES, memory_mb=self.memory_mb)


def plan_for(floor: Floor, cards: int) -> Plan:
    unit = Plan(cards, side=1, pages=floor.memory_mb * 2**20 // PAGE_BYTES, walks=1, passes=1)
    # A card with much memory for its speed makes fewer passes, or filling it would take too long.
    passes = int(2 * floor.flops * _FILL_S / unit.filling.operations) if floor.is_known_model else MAX_PASSES
    side = isqrt(floor.flops * ROUND_S // unit.multiplying.operations)
    return Plan(
        cards,
        side=max(_LEAST_SIDE, side // PANEL * PANEL),
        pages=unit.pages,
        walks=max(_LEAST_WALKS, floor.bytes_per_s * ROUND_S // unit.walking.read_bytes),
        passes=min(max(_LEAST_PASSES, passes), MAX_PASSES),
    )


# From the plan that is sent and timed to the one that is computed. Both sides must use the same.
Scale = Callable[[Plan], Plan]


def full_size(plan: Plan) -> Plan:
    return plan


def miniature(plan: Plan) -> Plan:
    """For a simulation, which does little arithmetic and charges its clock for the whole plan."""
    return replace(
        plan,
        side=2 * PATCH,
        pages=2,
        walks=4,
        depth=32,
        passes=1,
        laps=2,
        steps=2,
        opened_patches=4,
        opened_walks=4,
    )
