"""A job's port on this machine's loopback, for a caller whose node is elsewhere."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from gpumarket.client.transport.websocket import Session
from gpumarket.records.errors import BadInput, CannotDo, cannot_listen

_CHUNK_BYTES = 65_536


@contextmanager
def forwarding(local_port: int, connect: Callable[[], Session], warn: Callable[[str], None]) -> Iterator[int]:
    """Gives the port that it listens on. Each connection to it has a session of its own."""
    try:
        listener = socket.create_server(("127.0.0.1", local_port))
    except OSError as error:
        raise cannot_listen(f"127.0.0.1:{local_port}", error) from None

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=_carry, args=[listener.accept()[0], connect, warn], daemon=True
                ).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def _carry(connection: socket.socket, connect: Callable[[], Session], warn: Callable[[str], None]) -> None:
    """An empty message is the end of one direction."""

    def outward() -> None:
        try:
            while (data := connection.recv(_CHUNK_BYTES)) and session.send(data):
                pass
            session.send(b"")
        except OSError:
            session.close()

    with connection, suppress(OSError):
        try:
            with closing(connect()) as session:
                threading.Thread(target=outward, daemon=True).start()
                for data in session:
                    connection.sendall(data) if data else connection.shutdown(socket.SHUT_WR)
        except (BadInput, CannotDo) as error:
            warn(str(error))
        finally:
            connection.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake its reader.
