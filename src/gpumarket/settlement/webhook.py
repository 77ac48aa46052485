"""The webhook kind: posts each event, signed as Standard Webhooks describes."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
from standardwebhooks import Webhook

from gpumarket.lease.events import Event
from gpumarket.ports.clock import Clock
from gpumarket.ports.settlement import Hook, HookGone
from gpumarket.records.errors import BadInput, CannotDo, TryLater, quoted


def check_url(text: str) -> str:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65_536:
            return text
    except (httpx.InvalidURL, ValueError):
        pass
    raise BadInput(f"{quoted(text)} is not a URL that starts with http:// or https://.")


def retry_after_s(headers: httpx.Headers, now_s: float) -> float | None:
    """It is a number of seconds, or a date."""
    text = headers.get("retry-after", "").strip()
    if text.isascii() and text.isdigit():
        return float(text[:12])
    try:
        date = parsedate_to_datetime(text)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_s)
    except (ValueError, OverflowError):
        return None


class WebhookHook(Hook):
    def __init__(self, url: str, secret: str, clock: Clock) -> None:
        self._url = url
        self._signer = Webhook(secret)
        self._clock = clock
        self._tls = httpx.create_ssl_context()  # Slow to load, so it is made once.

    async def handle(self, event: Event) -> None:
        now_s = self._clock.now_ms() // 1000
        headers = {
            "content-type": "application/cloudevents+json",
            "webhook-id": event.id,
            "webhook-timestamp": str(now_s),
            "webhook-signature": self._signer.sign(event.id, datetime.fromtimestamp(now_s, UTC), event.text),
        }
        try:
            async with (
                httpx.AsyncClient(verify=self._tls, timeout=15, trust_env=False) as client,
                client.stream("POST", self._url, content=event.text, headers=headers) as response,
            ):
                status = response.status_code  # The body is never read, so it may be of any size.
        except httpx.HTTPError as error:
            raise CannotDo("hook_failed", f"no answer: {error or type(error).__name__}") from error
        if status == 410:
            raise HookGone(self._url, "the server answered 410 Gone")
        # Any other 4xx is tried again. It may be a wrong secret that its owner will mend, and no event is dropped.
        if not 200 <= status < 300:
            if after_s := retry_after_s(response.headers, self._clock.now_ms() / 1000):
                raise TryLater("hook_failed", f"the server answered {status}, and asked for a pause", after_s)
            raise CannotDo("hook_failed", f"the server answered {status}")

    def retry_after_s(self, failures: int) -> float:
        """Attempts fall at 0, 10 and 60 s, and then ever further apart, up to 10 minutes."""
        return 10.0 if failures == 1 else min(600.0, 50.0 * 2 ** min(failures - 2, 4))
