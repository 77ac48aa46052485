"""Routes that only the owner of a home may call."""

import hmac
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def require_token(token: str, kept_in: str) -> Any:
    async def check(credentials: _Credentials) -> None:
        if credentials is None or not hmac.compare_digest(credentials.credentials.encode(), token.encode()):
            detail = f"send `Authorization: Bearer TOKEN`, with the token in {kept_in}."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    return Depends(check)
