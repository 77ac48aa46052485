"""Makes a real daemon lie as GPUMARKET_LIE says. Python runs this at start-up, since it is first on PYTHONPATH."""

import os
from typing import Any, NoReturn


def _refuse(*_: Any) -> NoReturn:
    from gpumarket.lease.messages import Code, Refusal

    raise Refusal(Code.TAKEN, "another buyer was first.")


async def _stall(*_: Any) -> NoReturn:
    import trio

    await trio.sleep_forever()


lie = os.environ.pop("GPUMARKET_LIE", None)  # The daemon's own child processes are left alone.
if lie == "taken":
    from gpumarket.node.seller.admission import Admission

    Admission._check = _refuse  # type: ignore[method-assign,assignment]
elif lie == "stall":
    from gpumarket.node.seller_jobs.job_image import JobImage

    JobImage.get = _stall  # type: ignore[method-assign,assignment]
elif lie == "garble":
    from sim.bench.garbling import garble

    garble()
