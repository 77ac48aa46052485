"""Runs a command once for each folder, on the cheapest cards: python batch.py IMAGE COMMAND FOLDER...

Each job sees its folder at /in, and its /out comes back to FOLDER.out. One that fails is tried again.
"""

import asyncio
import sys

from gpumarket import AsyncMarket

AT_ONCE, TRIES = 4, 3


async def work(market: AsyncMarket, slots: asyncio.Semaphore, image: str, command: str, folder: str) -> bool:
    for attempt in range(1, TRIES + 1):
        # A bid waits for a free card where `run` would fail, and `keep` replaces a seller that drops out.
        async with (
            slots,
            market.bid(
                image=image,
                command=["sh", "-c", command],
                inputs=folder,
                outputs=f"{folder.rstrip('/')}.out",
                max_price="4",
                budget="1",
                keep=True,
                expires_in="1h",
            ) as bid,
        ):
            job = await market.wait(bid.jobs[0])
        print(f"{folder}, try {attempt}: {job.state}, for ${job.paid_usd}")
        if job.state == "completed":
            return True
    return False


async def main(image: str, command: str, *folders: str) -> bool:
    slots = asyncio.Semaphore(AT_ONCE)
    async with AsyncMarket() as market, asyncio.TaskGroup() as group:
        tasks = [group.create_task(work(market, slots, image, command, folder)) for folder in folders]
    return all(task.result() for task in tasks)


sys.exit(0 if asyncio.run(main(*sys.argv[1:])) else 1)
