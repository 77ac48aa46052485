"""The ten cheapest matches from the book, beside the same from well-indexed SQLite."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, TypeVar

from gpumarket.market.ask import Ask, write_ask
from gpumarket.market.book import Book
from gpumarket.market.offers.names import parse_name
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.index import Match
from gpumarket.market.search.request import Request
from gpumarket.market.steps import finish
from gpumarket.records.errors import CannotDo
from gpumarket.records.jsontext import dump_json
from gpumarket.records.keys import Identity
from sim.bench.baselines import at
from sim.evidence import Json
from sim.market import offer

T = TypeVar("T")

# Model, GB, a usual price an hour, and its share of the market.
_CARDS = [
    ("RTX 3060", 12, 0.07, 14), ("RTX 3070", 8, 0.09, 8), ("RTX 3080", 10, 0.13, 9), ("RTX 3090", 24, 0.2, 14),
    ("RTX 4060 Ti", 16, 0.12, 7), ("RTX 4070", 12, 0.14, 8), ("RTX 4080", 16, 0.22, 6), ("RTX 4090", 24, 0.38, 16),
    ("RTX 5090", 32, 0.6, 6), ("RX 7900 XTX", 24, 0.2, 3), ("RTX A6000", 48, 0.5, 2), ("L40S", 48, 0.8, 2),
    ("A100 SXM", 80, 1.2, 2), ("H100 SXM", 80, 2.2, 2), ("H200", 141, 3.0, 1),
]  # fmt: skip
_COUNTRIES = "us de cn gb fr ca br in pl nl se jp kr au es it ua fi no is".split()
_COUNTS = (1, 2, 4, 8)
_COLUMNS = {"compute.gflops": "gflops", "network.download.bw.mbps": "mbps", "country": "country"}
_VRAMS_MB = sorted({vram_gb * 1024 for _, vram_gb, _, _ in _CARDS})
# Each index goes on in the order of price and holds every column, so that no query visits the table.
_REST = ("rate", "seller", "card", "vram_mb", "country", "gflops", "mbps", "vcpu", "ram_mb")
_INDEXES = (
    *((), ("card",), ("country",), ("card", "country"), ("vram_mb",), ("country", "vram_mb")),
    *(("gflops",), ("mbps",), ("card", "gflops"), ("card", "mbps"), ("country", "gflops"), ("ram_mb",)),
)
_TRIALS = 15  # Of each plan, for each kind of request.

_Plan = tuple[int | None, bool]  # The index, or SQLite's own choice; and whether amounts of VRAM are listed.


def measure_matching(asks: int, requests: int) -> Json:
    """`requests` of each kind."""

    def best(request: Request) -> list[Match]:
        return finish(book.search(request, 0, 10))

    random, book, table = Random(0), Book(), _Table()
    held = [_ask(number, 1, random) for number in range(asks)]
    for ask in held:
        book.add(ask, 0, own=True)
        table.insert(ask)
    book_built_us = _timed(partial(best, Request()))[1]
    table_built_us = _timed(table.index)[1]
    plans = {
        kind: table.best_plan([Request.of(_requests(random)[kind]) for _ in range(_TRIALS)])
        for kind in _requests(random)
    }

    def change(new: Ask) -> None:
        book.add(new, 0, own=True)
        finish(book.catch_up())

    times: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    empty = 0
    for turn in range(-requests // 10, requests):  # The first tenth warms both, and is not counted.
        for kind in random.sample([*plans], len(plans)):
            number = random.randrange(asks)  # The market moves between any two requests.
            new = held[number] = _ask(number, held[number].seq + 1, random)
            changed = _timed(partial(change, new))[1], _timed(table.updating(new))[1]
            request = Request.of(asked := _requests(random)[kind])
            sides: list[Callable[[], Any]] = [
                partial(best, request),
                table.query(request, plans[kind]),
            ]
            step = 1 if turn % 2 else -1  # Each goes first as often as the other.
            (ours, our_us), (theirs, their_us) = [_timed(side) for side in sides[::step]][::step]
            if [(match.rate, match.ask.seller, match.size.cards) for match in ours] != theirs:
                raise CannotDo("answers_differ", f"the book and SQLite disagree on {asked}.")
            if turn >= 0:
                times[kind].append((our_us, their_us))
                times["a changed ask"].append(changed)
                empty += not ours
    return {
        "asks": asks,
        "requests": requests * len(plans),
        "matching_nothing": empty,
        "built_s": {"book": round(book_built_us / 1e6, 1), "sqlite": round(table_built_us / 1e6, 1)},
        "kinds": {kind: _summary(times[kind]) for kind in (*plans, "a changed ask")},
    }


class _Table:
    """SQLite is spared the pricing and the names: each count has its row, with the rate and the card worked out."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:")
        self._db.execute(f"CREATE TABLE sizes (cards, {', '.join(_REST)})")
        self._insert = partial(self._db.executemany, f"INSERT INTO sizes VALUES (?{', ?' * len(_REST)})")

    def insert(self, ask: Ask) -> None:
        self._insert(_rows(ask))

    def index(self) -> None:
        for number, lead in enumerate(_INDEXES):
            columns = ", ".join(dict.fromkeys(("cards", *lead, *_REST)))
            self._db.execute(f"CREATE INDEX by_{number} ON sizes ({columns})")
        self._db.execute("CREATE INDEX by_seller ON sizes (seller)")
        self._db.execute("ANALYZE")

    def updating(self, ask: Ask) -> Callable[[], object]:
        rows, delete = (
            _rows(ask),
            partial(self._db.execute, "DELETE FROM sizes WHERE seller = ?", [ask.seller]),
        )
        return lambda: (delete(), self._insert(rows))

    def best_plan(self, trials: list[Request]) -> _Plan:
        """By median. SQLite's planner often picks an index that is many times slower than the best."""
        named = {test.split()[0] for request in trials for test, _ in _tests(request, False)}
        indexes = [None, *(number for number, lead in enumerate(_INDEXES) if named.issuperset(lead))]
        plans = [(index, listed) for index in indexes for listed in {False, "vram_mb" in named}]
        return min(plans, key=lambda plan: at(0.5, [_timed(self.query(each, plan))[1] for each in trials]))

    def query(self, request: Request, plan: _Plan) -> Callable[[], list[tuple[int, str, int]]]:
        index, tests = "" if plan[0] is None else f"INDEXED BY by_{plan[0]}", _tests(request, plan[1])
        where, values = " AND ".join(test for test, _ in tests), [each for _, some in tests for each in some]
        statement = (
            f"SELECT rate, seller, cards FROM sizes {index} WHERE {where} ORDER BY rate, seller LIMIT 10"
        )
        return lambda: self._db.execute(statement, values).fetchall()


def _tests(request: Request, lists_vram: bool) -> list[tuple[str, list[object]]]:
    """With the amounts of VRAM listed, SQLite reads the first few rows of each, and not the whole of a range."""

    def among(column: str, values: list[object]) -> tuple[str, list[object]]:
        return f"{column} IN ({', '.join('?' * len(values))})", values

    tests = [among("cards", [request.count])]
    if request.models:
        tests.append(among("card", [parse_name(model).chip for model in request.models]))
    if request.vram_mb and lists_vram:
        tests.append(among("vram_mb", [each for each in _VRAMS_MB if each >= request.vram_mb]))
    bounds = {"vram_mb >= ?": None if lists_vram else request.vram_mb, "rate <= ?": request.max_rate}
    bounds |= {"vcpu >= ?": request.vcpu, "ram_mb >= ?": request.ram_mb}
    tests += [(test, [bound]) for test, bound in bounds.items() if bound is not None]
    for rule in request.affinities:
        value = rule.value if rule.key == "country" else int(rule.value)
        tests.append((f"{_COLUMNS[rule.key]} {rule.op} ?", [value]))
    return tests


def _rows(ask: Ask) -> list[tuple[object, ...]]:
    assert ask.offer
    gpu, (gflops, mbps, country) = ask.offer.gpu, (ask.offer.labels[key][0] for key in _COLUMNS)
    facts = (ask.seller, gpu.card.chip, gpu.vram_mb, country, int(gflops), int(mbps), *ask.free[1:])
    sizes = [ask.free._replace(cards=count) for count in _COUNTS if count <= ask.free.cards]
    return [(size.cards, ask.offer.pricing.rate(size), *facts) for size in sizes]


def _summary(pairs: list[tuple[float, float]]) -> Json:
    ours, theirs = zip(*pairs, strict=True)
    return {
        "book_median_us": at(0.5, ours),
        "sqlite_median_us": at(0.5, theirs),
        "times_faster": round(at(0.5, theirs) / at(0.5, ours), 2),
        "book_p99_us": round(at(0.99, ours)),
        "sqlite_p99_us": round(at(0.99, theirs)),
    }


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.thread_time_ns()  # Not the wall clock, so that other processes count against neither side.
    return work(), (time.thread_time_ns() - began) / 1000


def _ask(number: int, seq: int, random: Random) -> Ask:
    model, vram_gb, usd, _ = random.choices(_CARDS, [card[3] for card in _CARDS])[0]
    cards = random.choices(_COUNTS, [1, 2, 3, 4] if vram_gb >= 48 else [80, 12, 6, 2])[0]
    written = offer(model, f"{usd * random.lognormvariate(0, 0.25):.3f}", cards, vram_mb=vram_gb * 1024)
    written["location"] = {
        "countries": random.choices(_COUNTRIES, [1 / n for n in range(1, len(_COUNTRIES) + 1)])
    }
    speeds = (int(150_000 * usd**0.8 * random.uniform(0.9, 1.1)), int(random.lognormvariate(5.7, 1)))
    written["labels"] = dict(zip(_COLUMNS, map(str, speeds), strict=False))
    vcpu, ram_mb = random.choice([4, 6, 8, 12, 16]) * cards, random.randint(8000, 32_000) * cards
    text = dump_json({**written, "id": "offer", "compute": {"vcpu": vcpu, "ram_mb": ram_mb}})
    said: Json = {"market": "bench", "offer_text": text, "free": Size(random.randint(1, cards), vcpu, ram_mb)}
    return write_ask(Identity(number.to_bytes(32)), **said, seq=seq, now_ms=0, expires_ms=180_000, addrs=())


def _requests(random: Random) -> dict[str, Json]:
    """One of each kind. Prices and speeds are drawn afresh, so that those requests seldom come twice."""
    model, _, usd, _ = random.choice(_CARDS)
    count, vram_mb = random.choice(_COUNTS), random.choice([12, 16, 24, 40, 80]) * 1024
    country, limit = f"country={random.choice(_COUNTRIES)}", f"{usd * count * random.uniform(0.4, 1.5):.3f}"
    gflops, mbps = f"compute.gflops>{random.randrange(10_000, 380_000)}", random.randrange(100, 6000)
    speeds = [gflops, f"network.download.bw.mbps>={mbps}"]
    return {
        "any card": {},
        "model": {"gpu": [model]},
        "model, country": {"gpu": [model], "affinities": [country]},
        "model, labels": {"gpu": [model], "affinities": [speeds[1]]},
        "model, size, price": {"gpu": [model, random.choice(_CARDS)[0]], "count": count, "max_price": limit},
        "VRAM, size": {"vram_mb": vram_mb, "count": random.choice([1, count])},
        "VRAM, country": {"vram_mb": vram_mb, "affinities": [country]},
        "processors, memory": {
            "vcpu": random.choice([8, 16, 32]),
            "ram_mb": random.choice([16, 32, 64]) * 1024,
        },
        "numeric labels": {"affinities": random.sample(speeds, random.choice([1, 2]))},
        "VRAM, country, labels": {"vram_mb": vram_mb, "affinities": [country, *speeds]},
    }
