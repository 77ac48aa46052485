"""Endpoints and batches."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from gpumarket.lease.bid import Ending
from gpumarket.lease.pool import Failure, Pool, PoolKind, Revision, Tally
from gpumarket.lease.token import Token
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.store.database import Row, Sql, first
from gpumarket.store.jobs import stored_trees
from gpumarket.store.pages import ON_PAGE, Listing, page_numbers
from gpumarket.store.tokens import reached_by

_IN_COLUMNS = ("number", "id", "kind", "name", "token", "budget", "finished")


class PoolRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def next_number(self) -> int:
        return int(self._sql.value("SELECT ifnull(max(number), 0) + 1 FROM pools"))

    def save(self, pool: Pool) -> None:
        rest = {each.name: getattr(pool, each.name) for each in fields(pool) if each.name not in _IN_COLUMNS}
        self._sql.write(
            f"INSERT INTO pools ({', '.join(_IN_COLUMNS)}, text) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
            "ON CONFLICT DO UPDATE SET name = ?4, budget = ?6, finished = ?7, text = ?8",
            [*(getattr(pool, name) for name in _IN_COLUMNS), json.dumps(rest, default=_stored_revision)],
        )

    def unfinished(self) -> list[Pool]:
        return self._list("NOT finished ORDER BY number")

    def get(self, pool_id: str) -> Pool | None:
        return first(self._list("id = ?", pool_id))

    def endpoints(self, token: Token | None) -> list[Pool]:
        own, names = reached_by(token)
        return self._list(f"{own} AND name IS NOT NULL ORDER BY name, number", *names)

    def batches_starting_with(self, prefix: str, token: Token | None) -> list[Pool]:
        own, names = reached_by(token)
        return self._list(
            f"{own} AND kind = 'batch' AND id >= ? AND id < ? LIMIT 2", *names, prefix, prefix + "~"
        )

    def batch_pages(self, listing: Listing) -> Iterator[list[Pool]]:
        own, names = reached_by(listing.token)
        for numbers in page_numbers(self._sql, "pools", f"{own} AND kind = 'batch'", names, listing):
            yield self._list(ON_PAGE, numbers)

    def paid(self, pool_id: str) -> int:
        return int(self._sql.value("SELECT paid FROM pools WHERE id = ?", [pool_id]))

    def latest_jobs(self, pool_id: str, count: int) -> list[str]:
        """Of workers that have had a lease, oldest first."""
        statement = "SELECT json_extract(text, '$.jobs[0]') FROM bids WHERE pool = ? AND json_extract(text, '$.fills')"
        return self._sql.column(f"{statement} ORDER BY number DESC LIMIT ?", [pool_id, count])[::-1]

    def _list(self, condition: str, *parameters: object) -> list[Pool]:
        return self._sql.readable("pool", _pool, f"SELECT * FROM pools WHERE {condition}", *parameters)


def _stored_revision(revision: Revision) -> list[object]:
    """The order as text, in which its prices stay exact."""
    return [revision.number, dump_json(revision.order, ascii_only=True), revision.trees, revision.setup_files]


def _revision(number: int, order: str, trees: Any, setup_files: str | None) -> Revision:
    return Revision(number, Fields(load_json(order)).raw, stored_trees(trees), setup_files)


def _pool(row: Row) -> Pool:
    kept = json.loads(row["text"])
    kept |= {name: kept[name] and _revision(*kept[name]) for name in ("current", "previous")}
    kept |= {
        "ending": kept["ending"] and Ending(*kept["ending"]),
        "events": tuple(map(tuple, kept["events"])),
        "address": kept["address"] and tuple(kept["address"]),
        "tally": Tally(*kept["tally"]),
        "failures": tuple(Failure(*each) for each in kept["failures"]),
    }
    columns = {name: row[name] for name in _IN_COLUMNS}
    return Pool(**columns | kept | {"kind": PoolKind(row["kind"]), "finished": bool(row["finished"])})
