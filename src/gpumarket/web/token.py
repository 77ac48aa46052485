"""Routes that only the owner of a home may call."""

import hmac
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def require_token(token: str, kept_in: str, lesser: Callable[[Request], str | None] = lambda _: None) -> Any:
    """`lesser` names a further token that is good for this request, if there is one."""

    async def check(request: Request, credentials: _Credentials) -> None:
        given = credentials.credentials.encode() if credentials else b""
        if not any(good and hmac.compare_digest(given, good.encode()) for good in (token, lesser(request))):
            detail = f"send `Authorization: Bearer TOKEN`, with the token in {kept_in}."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    return Depends(check)
