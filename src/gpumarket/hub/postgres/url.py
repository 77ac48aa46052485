"""Where a database is. Its password is kept apart, so that the rest can be shown and saved."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from gpumarket.records.errors import BadInput

_SCHEMES = ("postgresql", "postgres")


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
        user, _, password = login.partition(":")
        options = []
        for option in filter(None, query.split("&")):
            key, has_value, value = option.partition("=")
            if not has_value:
                raise BadInput("each option must be NAME=VALUE. In a password, write & as %26.")
            if unquote(key) == "password":
                password = value
            elif "password" in unquote(key) or "secret" in unquote(key):
                raise BadInput("it may hold no secret but the password. Put any other in a service file.")
            else:
                options.append(option)
        url = (
            f"{scheme}://{user}{'@' * bool(user)}{hosts}{slash}{name}{'?' * bool(options)}{'&'.join(options)}"
        )
        return cls(url, unquote(password) or None)
