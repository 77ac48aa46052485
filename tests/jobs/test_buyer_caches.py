"""What a seller keeps of its buyers' files, while a deletion is under way or was cut short."""

import pytest

from gpumarket.jobs import buyer_caches
from gpumarket.jobs.buyer_caches import BuyerCaches


@pytest.fixture
def caches(tmp_path):
    return BuyerCaches(tmp_path / "caches", tmp_path / "jobs", 2**30)


async def leave_a_folder(caches, job_folder):
    (job_folder / "in").mkdir(parents=True)
    (job_folder / "in/data").write_text("x")
    await caches.keep(cache := caches.folder_of("ab", job_folder), "0", job_folder / "in", 1)
    return cache


async def test_a_folder_that_is_being_deleted_is_lent_to_no_job(caches, tmp_path, monkeypatch):
    """rm would follow it into the job, and delete the job's inputs."""
    cache, remove_all = await leave_a_folder(caches, tmp_path / "old"), buyer_caches._remove_all

    async def meanwhile_a_job_comes(path):
        caches.lend(cache, "0", tmp_path / "lent")
        await remove_all(path)

    monkeypatch.setattr(buyer_caches, "_remove_all", meanwhile_a_job_comes)
    await caches.clear("")
    assert not (tmp_path / "lent").exists() and not caches.uses()


@pytest.mark.parametrize("is_cleared", [True, False])
async def test_a_deletion_that_a_power_cut_interrupted_is_finished(caches, tmp_path, is_cleared):
    await leave_a_folder(caches, tmp_path / "old")
    (tmp_path / "caches/.ab/trees").mkdir(parents=True)
    await (caches.clear("") if is_cleared else caches.trim())
    assert not any((tmp_path / "caches").iterdir())
