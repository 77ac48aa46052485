"""Notifications on this user's desktop, by the freedesktop.org protocol."""

import html
import logging

import trio
from jeepney import DBusAddress, new_method_call
from jeepney.io.trio import open_dbus_router

from gpumarket.records.errors import printable

log = logging.getLogger(__name__)

_NAME = "org.freedesktop.Notifications"


async def notify(title: str, body: str) -> None:
    """Where there is no desktop, it does nothing."""
    text = html.escape(printable(body), quote=False)  # A server may read the body as mark-up.
    hints = {"desktop-entry": ("s", "gpumarket")}
    server = DBusAddress("/org/freedesktop/Notifications", _NAME, _NAME)
    call = new_method_call(
        server, "Notify", "susssasa{sv}i", ("gpumarket", 0, "", printable(title), text, [], hints, -1)
    )
    try:
        with trio.fail_after(5):
            async with open_dbus_router() as bus:
                await bus.send_and_get_reply(call)
    except Exception as error:
        log.debug("no desktop took a notification: %r", error)
