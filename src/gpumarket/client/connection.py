"""Blocking calls to a daemon on behalf of its owner, with its problems turned back into errors."""

import json
from decimal import Decimal
from typing import Any, ClassVar, Self

import httpx

from gpumarket.client.home import Daemon, Home, command_for
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import dump_json

TIMEOUT_S = 30.0


class Connection:
    _daemon: ClassVar[Daemon] = "node"

    def __init__(self, url: str, token: str, where: str | None = None) -> None:
        self._where = where or url
        self._http = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            trust_env=False,  # A proxy from the environment must never see the token.
            verify=url.startswith("https:"),  # Loading certificates takes longer than any call.
        )

    @classmethod
    def of(cls, home: Home) -> Self:
        path = home.api_file if cls._daemon == "node" else home.hub_file
        try:
            found = json.loads(path.read_bytes())
            return cls(found["url"], found["token"], str(home.path))
        except PermissionError:
            raise CannotDo("not_permitted", f"{path} belongs to another user.") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise cls._not_running(str(home.path)) from None

    def close(self) -> None:
        self._http.close()

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        key: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
    ) -> Any:
        headers = {"content-type": "application/json", **({"idempotency-key": key} if key else {})}
        content = None if body is None else dump_json(body, ascii_only=True)
        try:
            response = self._http.request(method, path, content=content, headers=headers, timeout=timeout_s)
            answer = json.loads(response.content, parse_float=Decimal)
            if response.is_success:
                return answer
            code, detail = answer["code"], answer["detail"]
        except (httpx.ConnectError, ValueError, LookupError, TypeError):
            raise self._not_running(self._where) from None
        except httpx.TransportError as error:
            cause = "did not answer in time" if isinstance(error, httpx.TimeoutException) else "hung up"
            raise CannotDo(
                "no_answer", f"the {self._daemon} of {self._where} {cause}. See its {self._daemon}.log."
            ) from None
        if response.status_code in (400, 413, 422):
            raise BadInput(detail, code)
        # After a crash, another daemon may have been given the port that its file still names.
        raise self._not_running(self._where) if response.status_code == 401 else CannotDo(code, detail)

    @classmethod
    def _not_running(cls, where: str) -> CannotDo:
        mend = command_for(cls._daemon, "up")
        return CannotDo(
            f"no_{cls._daemon}", f"no {cls._daemon} is running for {where}. Start one with {mend}."
        )
