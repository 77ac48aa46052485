"""One connection, which sends a list of statements in one round trip.

It uses psycopg's libpq layer, since psycopg waits only in a thread or on asyncio, and this waits on trio."""

import re
import select
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, ClassVar

import greenback
import psycopg
import trio
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from gpumarket.hub.database import Unavailable
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.store.database import Parameters

Statement = tuple[str, Parameters]

_CONNECT_WITHIN_S = 5
_SILENT_FOR_S = 12  # Longer than the server lets a statement of the hub run.
# What the ledger says to SQLite, and PostgreSQL's words for it.
_DIALECT = (
    (" INDEXED BY holds_active", ""),
    ("CROSS JOIN", "JOIN"),
    ("IN (SELECT value FROM json_each(?))", "= ANY(ARRAY(SELECT json_array_elements_text(?)))"),
)
_PARAMETER = re.compile(r"\?|(?<= ):[a-z_]+")


class Row(tuple[Any, ...]):
    """As SQLite's, it can be read by a column's name too."""

    __slots__ = ()
    places: ClassVar[dict[str, int]]

    def __getitem__(self, column: Any) -> Any:
        return super().__getitem__(self.places[column] if isinstance(column, str) else column)

    def keys(self) -> list[str]:
        return [*self.places]


class Connection:
    """Any failure closes it, which also ends its transaction and frees its locks."""

    def __init__(self, where: DatabaseUrl, setup: Sequence[str]) -> None:
        connect = partial(
            psycopg.connect,
            where.url,
            password=where.password,
            autocommit=True,
            connect_timeout=_CONNECT_WITHIN_S,
            client_encoding="UTF8",
            fallback_application_name="gpumarket hub",
        )
        try:
            self._owner = greenback.await_(trio.to_thread.run_sync(connect)) if _is_on_trio() else connect()
        except psycopg.Error as error:
            raise Unavailable(_first_line(str(error))) from None
        self._pq = self._owner.pgconn
        self._socket = self._pq.socket
        self._prepared: dict[str, bytes] = {}
        self._pq.enter_pipeline_mode()
        self.send([(statement, ()) for statement in setup], prepare=False)

    @property
    def is_usable(self) -> bool:
        """While it is idle. A server that has anything to say then is saying goodbye."""
        return not (self._owner.closed or self._poll(select.POLLIN, 0))

    def send(self, statements: Sequence[Statement], *, prepare: bool = True) -> list[Row]:
        """Returns the rows of the last."""
        pq = self._pq
        with self._closing_on_failure():
            for statement, parameters in statements:
                text, names = translated(statement)
                values = (
                    [parameters[name] for name in names] if isinstance(parameters, Mapping) else parameters
                )
                if not prepare:
                    pq.send_query_params(text, [*map(_dump, values)])
                    continue
                if (name := self._prepared.get(statement)) is None:
                    name = self._prepared[statement] = b"s%d" % len(self._prepared)
                    pq.send_prepare(name, text)
                pq.send_query_prepared(name, [*map(_dump, values)])
            pq.pipeline_sync()
            while pq.flush():
                self._wait(is_writing=True)
                pq.consume_input()
            return _rows_in(self._last_result())

    def close(self) -> None:
        self._owner.close()

    def _last_result(self) -> PGresult | None:
        pq, last, was_none = self._pq, None, False
        while True:
            while pq.is_busy():
                self._wait()
                pq.consume_input()
            if (result := pq.get_result()) is None:  # One comes after each statement's.
                if was_none:
                    raise Unavailable("the server closed the connection")
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return last
            elif result.status == ExecStatus.FATAL_ERROR:
                message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                raise Unavailable(_first_line(message.decode(errors="replace")))
            else:
                last = result
            was_none = result is None

    def _wait(self, *, is_writing: bool = False) -> None:
        if _is_on_trio():
            greenback.await_(_until_ready(self._socket, is_writing))
        else:  # A command, whose user can interrupt it.
            self._poll(select.POLLIN | select.POLLOUT * is_writing, None)

    def _poll(self, events: int, within_ms: int | None) -> bool:
        poll = select.poll()
        poll.register(self._socket, events)
        return bool(poll.poll(within_ms))

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise Unavailable(_first_line(str(error))) from None
            raise


def _is_on_trio() -> bool:
    return trio.lowlevel.in_trio_task() and greenback.has_portal()  # type: ignore[attr-defined]


async def _until_ready(socket: int, is_writing: bool) -> None:
    with trio.move_on_after(_SILENT_FOR_S):
        return await (trio.lowlevel.wait_writable if is_writing else trio.lowlevel.wait_readable)(socket)
    raise Unavailable(f"the server has not answered for {_SILENT_FOR_S} s")


@lru_cache(1024)
def translated(statement: str) -> tuple[bytes, list[str]]:
    """With numbered parameters, and the names of those that had one."""
    for sqlite, postgres in _DIALECT:
        statement = statement.replace(sqlite, postgres)
    names: list[str] = []

    def number(found: re.Match[str]) -> str:
        names.append(found[0][1:])
        return f"${len(names)}"

    return _PARAMETER.sub(number, statement).encode(), names


def _dump(value: object) -> bytes | None:
    """PostgreSQL's text cannot hold NUL, and a stranger's nonce may. So it is escaped, with a noncharacter."""
    if isinstance(value, str):
        return value.replace("\uffff", "\uffff1").replace("\0", "\uffff0").encode()
    return None if value is None else repr(value).encode()


def _load_text(data: bytes) -> str:
    text = data.decode()
    return text if text.isascii() else text.replace("\uffff0", "\0").replace("\uffff1", "\uffff")


_TYPES = psycopg.postgres.types
_LOADERS: dict[int, Callable[[bytes], object]] = {
    _TYPES["bool"].oid: b"t".__eq__,
    _TYPES["float8"].oid: float,
    **{_TYPES[name].oid: int for name in ("int4", "int8", "numeric")},  # A sum of integers is numeric.
}


def _rows_in(result: PGresult | None) -> list[Row]:
    if result is None or not result.ntuples:
        return []
    columns, value = range(result.nfields), result.get_value
    row = _row_type(*map(result.fname, columns))
    loaders = [(column, _LOADERS.get(result.ftype(column), _load_text)) for column in columns]
    return [
        row([None if (data := value(at, column)) is None else load(data) for column, load in loaders])
        for at in range(result.ntuples)
    ]


@cache
def _row_type(*names: bytes) -> type[Row]:
    return type("Row", (Row,), {"__slots__": (), "places": {n.decode(): at for at, n in enumerate(names)}})


def _first_line(message: str) -> str:
    return " ".join(message.partition("\n")[0].split()).removeprefix("connection failed: ").rstrip(".")
