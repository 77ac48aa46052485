"""Routes that only the owner of a home may call."""

import hmac
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def require_token(token: str, kept_in: str) -> Any:
    async def check(credentials: _Credentials) -> None:
        given = credentials.credentials.encode() if credentials else b""
        if not hmac.compare_digest(given, token.encode()):
            detail = f"send `Authorization: Bearer TOKEN`, with the token in {kept_in}."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    return Depends(check)
