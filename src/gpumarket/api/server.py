"""Serves an app with hypercorn, on the same trio loop as the node."""

import errno
import logging
import os
import socket

import trio
from fastapi import FastAPI
from hypercorn.config import Config
from hypercorn.trio import serve

from gpumarket.records.errors import CannotDo


def bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CannotDo(
                "port_in_use", f"{host}:{port} is in use. Choose another port, or 0 for any."
            ) from None
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise CannotDo("cannot_listen", f"cannot listen on {host}:{port}: {cause}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve_app(
    app: FastAPI,
    listener: socket.socket,
    stop: trio.Event,
    task_status: object = trio.TASK_STATUS_IGNORED,
) -> None:
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.errorlog = logging.getLogger("hypercorn.error")
    config.graceful_timeout = 1
    config.include_server_header = False
    await serve(app, config, shutdown_trigger=stop.wait, task_status=task_status)  # type: ignore[arg-type]
