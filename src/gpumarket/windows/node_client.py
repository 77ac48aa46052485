"""The companion's calls to its node, with a token that can only report, pause and resume."""

import json
import threading
from http.client import HTTPConnection, HTTPException
from typing import Any

from gpumarket.records.errors import CannotDo, printable
from gpumarket.schema.companion import ReportJson, TrayJson
from gpumarket.windows.wsl import Wsl, on_loopback

_ANSWER_WITHIN_S = 2.0
_RESUME_WITHIN_S = 10.0  # The node looks at its cards first.


class NodeClient:
    """Owns the token, which is kept nowhere else. Any thread may call."""

    def __init__(self, wsl: Wsl) -> None:
        self._wsl = wsl
        self._lock = threading.Lock()
        self._connection: HTTPConnection | None = None
        self._token = ""

    def pair(self) -> None:
        """Through WSL, where the owner's token is."""
        found = self._wsl.gpumarket("companion", "pair")
        place = on_loopback(found["url"]).removeprefix("http://")
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection, self._token = HTTPConnection(place, timeout=_ANSWER_WITHIN_S), found["token"]

    def report(self, report: ReportJson) -> TrayJson:
        with self._lock:
            tray: TrayJson = self._call(self._open(), "PUT", "/v1/companion/report", report)
        return tray

    def set_paused(self, is_paused: bool) -> None:
        """On a connection of its own, so that reports go on meanwhile."""
        usual = self._open()
        connection = HTTPConnection(usual.host, usual.port, timeout=_RESUME_WITHIN_S)
        try:
            self._call(connection, "POST", "/v1/pause" if is_paused else "/v1/resume", {})
        finally:
            connection.close()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()

    def _open(self) -> HTTPConnection:
        if self._connection is None:
            raise CannotDo("no_node", "the node is starting.")
        return self._connection

    def _call(self, connection: HTTPConnection, method: str, path: str, body: object) -> Any:
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        was_open = connection.sock is not None
        try:
            connection.request(method, path, json.dumps(body), headers)
            response = connection.getresponse()
            found = json.loads(response.read())
        except (OSError, HTTPException, ValueError) as error:
            connection.close()
            if was_open and isinstance(error, ConnectionError):  # The node had hung up since the last call.
                return self._call(connection, method, path, body)
            raise CannotDo("no_node", "the node does not answer.") from None
        if response.status != 200:
            detail = found.get("detail") if isinstance(found, dict) else None
            raise CannotDo("refused", f"the node refuses: {printable(str(detail or response.status))}")
        return found
