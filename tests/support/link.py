"""A link to a node's API that can lose what it carries."""

import json
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Link:
    def __init__(self, daemon):
        api = json.loads(daemon.home.api_file.read_text())
        self.token, self._target = api["token"], ("127.0.0.1", urlsplit(api["url"]).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried = {"up": 0, "down": 0}
        self._fault = None
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def once(self, way, when, *, hang=False):
        """Loses the first data for which `when` holds, and cuts the connection unless it is to `hang`.

        Returns an event that is set by then."""
        self._fault = way, when, hang, (happened := threading.Event())
        return happened

    def after(self, way, size):
        limit = self.carried[way] + size
        return self.once(way, lambda _: self.carried[way] > limit)

    def cut(self):
        _shut(*self._sockets)

    def close(self):
        _shut(self._listener, *self._sockets)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for args in (("up", near, far), ("down", far, near)):
                    threading.Thread(target=self._carry, args=args, daemon=True).start()

    def _carry(self, way, source, sink):
        with suppress(OSError):
            while data := source.recv(65_536):
                if (fault := self._fault) and fault[0] == way and fault[1](data):
                    self._fault = None
                    fault[3].set()
                    while fault[2] and source.recv(65_536):
                        pass
                    break
                self.carried[way] += len(data)
                sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
