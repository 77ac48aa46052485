"""The ten cheapest matches from the book, beside the same from well-indexed SQLite."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import fmean, median
from typing import TypeVar

from gpumarket.market.ask import Ask
from gpumarket.market.book import Book
from gpumarket.market.offers.names import parse_name
from gpumarket.market.offers.offer import parse_offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.request import Request
from gpumarket.records.errors import CannotDo
from gpumarket.records.jsontext import dump_json
from gpumarket.records.money import typed_usd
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
# Each index holds every column, so that no query has to visit the table, and the first four give price order.
_REST = "rate, seller, card, vram_mb, country, gflops, mbps, cards"
_INDEXES = ("", "card", "country", "card, country", "vram_mb", "gflops", "mbps", "card, gflops")
_INSERT = "INSERT INTO sizes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"


def measure_matching(asks: int, requests: int) -> Json:
    random = Random(0)
    book, db = Book(), sqlite3.connect(":memory:")
    db.execute(f"CREATE TABLE sizes (wanted, {_REST})")
    held = [_ask(number, f"ed25519:{random.randbytes(32).hex()}", 1, random) for number in range(asks)]
    for ask in held:
        book.add(ask, 0, own=True)
        db.executemany(_INSERT, _rows(ask))
    for number, lead in enumerate(_INDEXES):
        columns = dict.fromkeys(f"wanted, {lead}, {_REST}".replace(",", " ").split())
        db.execute(f"CREATE INDEX by_{number} ON sizes ({', '.join(columns)})")
    db.execute("CREATE INDEX by_seller ON sizes (seller)")
    db.execute("ANALYZE")
    _, build_s = _timed(lambda: book.best(Request(), 0, 1))

    times: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    updates: list[tuple[float, float]] = []
    empty = 0
    for number in range(-requests // 10, requests):  # The first tenth warms both, and is not counted.
        old = random.choice(held)  # The market moves between any two requests.
        new = held[old.fingerprint] = _ask(old.fingerprint, old.seller, old.seq + 1, random)
        _, our_s = _timed(partial(book.add, new, 0, own=True))
        updates.append((our_s, _timed(partial(_update, db, new.seller, _rows(new)))[1]))
        kind, asked = _request(random)
        request, query = Request.of(asked), _query(asked)
        ours, our_s = _timed(partial(book.best, request, 0, 10))
        theirs, their_s = _timed(partial(_fetch, db, *query))
        if [(match.rate, match.ask.seller, match.size.cards) for match in ours] != theirs:
            raise CannotDo("answers_differ", f"the book and SQLite disagree on {asked}.")
        if number >= 0:
            times[kind].append((our_s, their_s))
            empty += not ours
    kinds = {
        "all requests": [pair for pairs in times.values() for pair in pairs],
        **dict(sorted(times.items())),
    }
    return {
        "asks": asks,
        "requests": requests,
        "matching_nothing": empty,
        "index_built_s": round(build_s, 2),
        "kinds": {kind: _summary(pairs) for kind, pairs in {**kinds, "a changed ask": updates}.items()},
    }


def _fetch(db: sqlite3.Connection, statement: str, values: list[object]) -> list[tuple[int, str, int]]:
    return db.execute(statement, values).fetchall()


def _update(db: sqlite3.Connection, seller: str, rows: list[tuple[object, ...]]) -> None:
    db.execute("DELETE FROM sizes WHERE seller = ?", [seller])
    db.executemany(_INSERT, rows)


def _summary(pairs: list[tuple[float, float]]) -> Json:
    ours, theirs = ([pair[side] * 1e6 for pair in pairs] for side in (0, 1))
    return {
        "book_mean_us": round(fmean(ours)),
        "sqlite_mean_us": round(fmean(theirs)),
        "times_faster": round(fmean(theirs) / fmean(ours), 1),
        "book_median_us": round(median(ours)),
        "sqlite_median_us": round(median(theirs)),
    }


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.thread_time()  # Not the wall clock, so that other processes count against neither side.
    return work(), time.thread_time() - began


def _ask(number: int, seller: str, seq: int, random: Random) -> Ask:
    """Unsigned, since the book is handed asks that have been verified already."""
    model, vram_gb, usd, _ = random.choices(_CARDS, [card[3] for card in _CARDS])[0]
    cards = random.choices(_COUNTS, [1, 2, 3, 4] if vram_gb >= 48 else [80, 12, 6, 2])[0]
    written = offer(model, f"{usd * random.lognormvariate(0, 0.25):.3f}", cards, vram_mb=vram_gb * 1024)
    written["location"] = {
        "countries": random.choices(_COUNTRIES, [1 / n for n in range(1, len(_COUNTRIES) + 1)])
    }
    speeds = (int(150_000 * usd**0.8 * random.uniform(0.9, 1.1)), int(random.lognormvariate(5.7, 1)))
    written["labels"] = dict(zip(_COLUMNS, map(str, speeds), strict=False))
    parsed = parse_offer(dump_json({**written, "id": "offer"}))
    free = Size(random.randint(1, cards))
    return Ask(
        "", "bench", (seller, parsed.id), seq, 0, 180_000, (), (), free, parsed, number % 256, number, b""
    )


def _rows(ask: Ask) -> list[tuple[object, ...]]:
    """SQLite is spared the pricing and the names: each count has its row, with the rate and the card worked out."""
    assert ask.offer
    gpu, (gflops, mbps, country) = ask.offer.gpu, (ask.offer.labels[key][0] for key in _COLUMNS)
    rate = ask.offer.pricing.rate
    return [
        (
            count,
            rate(Size(count)),
            ask.seller,
            gpu.card.chip,
            gpu.vram_mb,
            country,
            int(gflops),
            int(mbps),
            count,
        )
        for count in _COUNTS
        if count <= ask.free.cards
    ]


def _request(random: Random) -> tuple[str, Json]:
    """Six kinds in equal shares. Thresholds are drawn afresh, so that few requests come twice."""
    model, _, usd, _ = random.choice(_CARDS)
    count, vram_mb = random.choice(_COUNTS), random.choice([12, 16, 24, 40, 80]) * 1024
    country, limit = f"country={random.choice(_COUNTRIES)}", f"{usd * count * random.uniform(0.4, 1.5):.3f}"
    gflops, mbps = f"compute.gflops>{random.randrange(10_000, 380_000)}", random.randrange(100, 6000)
    speeds = [gflops, f"network.download.bw.mbps>={mbps}"]
    kinds: dict[str, Json] = {
        "model": {"gpu": [model]},
        "model, size, price": {"gpu": [model, random.choice(_CARDS)[0]], "count": count, "max_price": limit},
        "VRAM, size": {"vram_mb": vram_mb, "count": random.choice([1, count])},
        "VRAM, country": {"vram_mb": vram_mb, "affinities": [country]},
        "numeric labels": {"affinities": random.sample(speeds, random.choice([1, 2]))},
        "VRAM, country, labels": {"vram_mb": vram_mb, "affinities": [country, *speeds]},
    }
    return random.choice(list(kinds.items()))


def _query(asked: Json) -> tuple[str, list[object]]:
    where: list[str] = ["wanted = ?"]
    values: list[object] = [asked.get("count", 1)]
    if models := asked.get("gpu"):
        where.append(f"card IN ({', '.join('?' * len(models))})")
        values += [parse_name(model).chip for model in models]
    if "vram_mb" in asked:
        where.append("vram_mb >= ?")
        values.append(asked["vram_mb"])
    if "max_price" in asked:
        where.append("rate <= ?")
        values.append(typed_usd(asked["max_price"]))
    for rule in Request.of(asked).affinities:
        where.append(f"{_COLUMNS[rule.key]} {rule.op} ?")
        values.append(rule.value if rule.key == "country" else int(rule.value))
    return (
        f"SELECT rate, seller, cards FROM sizes WHERE {' AND '.join(where)} ORDER BY rate, seller LIMIT 10",
        values,
    )
