"""Where a database is. Its password is kept apart, so that the rest can be shown and saved."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from gpumarket.records.errors import BadInput

_SCHEMES = ("postgresql", "postgres")
_HOST = re.compile(r"(\[[^]]*\]|[^:]*)(:[0-9]*)?")
_SECRET = re.compile(r"(password|pwd|secret\w*)\s*=", re.IGNORECASE)
_FILE = re.compile(r"([?&](?:passfile|sslcert|sslcrl|sslcrldir|sslkey|sslrootcert(?!=system\b))=)([^&]+)")


@dataclass(frozen=True)
class DatabaseUrl:
    url: str
    password: str | None = field(default=None, repr=False)

    @classmethod
    def read(cls, text: str) -> Self:
        """No complaint quotes it, since a password that was typed wrongly may be anywhere in it."""
        scheme, _, rest = text.strip().partition("://")
        if scheme not in _SCHEMES or not rest.isprintable() or "%00" in rest:
            raise BadInput("it must be a URL such as postgresql://USER@HOST/DATABASE.")
        rest, _, query = rest.partition("?")
        place, slash, name = rest.partition("/")
        if "@" in name + query:
            raise BadInput("in a user's name or a password, write / as %2F, ? as %3F and @ as %40.")
        login, _, hosts = place.rpartition("@")
        if not all(map(_HOST.fullmatch, hosts.split(","))):
            raise BadInput(
                "its port is not a number. It must be such as postgresql://USER@HOST:5432/DATABASE."
            )
        user, _, password = login.partition(":")
        user = user.replace("@", "%40")  # libpq would take the rest for the host.
        options = []
        for option in filter(None, query.split("&")):
            key, has_value, value = option.partition("=")
            if not has_value:
                raise BadInput("each option must be NAME=VALUE. In a password, write & as %26.")
            if unquote(key) == "password":
                password = value
            else:
                options.append(option)
        url = (
            f"{scheme}://{user}{'@' * bool(user)}{hosts}{slash}{name}{'?' * bool(options)}{'&'.join(options)}"
        )
        if _SECRET.search(unquote(url)):
            raise BadInput(
                "give the password as USER:PASSWORD@HOST, or in PGPASSWORD. Put any other secret in a service file."
            )
        return cls(url, unquote(password) or None)


def with_absolute_paths(text: str) -> str:
    """Of the files that a URL names. It is saved, and a daemon runs in another folder."""
    return _FILE.sub(
        lambda found: found[1] + quote(str(Path(unquote(found[2])).expanduser().absolute())), text
    )
