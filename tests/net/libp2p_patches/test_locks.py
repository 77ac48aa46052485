import trio
import trio.testing

from gpumarket.net.libp2p_patches.locks import QuickLock


async def test_a_free_lock_lets_no_other_task_run(nursery):
    ran = []

    async def other():
        ran.append(True)

    nursery.start_soon(other)
    async with QuickLock():
        assert not ran


async def test_those_who_wait_get_it_in_turn_and_nobody_jumps_the_queue():
    lock, order = QuickLock(), []

    async def take(name):
        async with lock:
            order.append(name)

    async with trio.open_nursery() as nursery:
        async with lock:
            for name in ("first", "second"):
                nursery.start_soon(take, name)
                await trio.testing.wait_all_tasks_blocked()
        await take("last")
    assert order == ["first", "second", "last"]
