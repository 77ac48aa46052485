import pytest

from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.meter import Stopwatch
from gpumarket.store.database import StoreError
from gpumarket.store.offers import OfferRow
from gpumarket.store.store import Store
from tests.support.records import agreement


def test_a_lease_comes_back_from_the_file_as_it_was(tmp_path):
    lease = Lease(
        Role.BUYER,
        agreement(term_ms=5, budget=7),
        "X1",
        intent="i",
        stopwatch=Stopwatch("b", 2, 3),
        updated_ms=4,
    )
    store = Store(tmp_path / "db")
    with store.atomic():
        store.leases.save(None, lease)
    store.close()
    assert Store(tmp_path / "db").leases.open(Role.BUYER) == [lease]


def test_a_full_disk_undoes_the_whole_transaction(tmp_path):
    store = Store(tmp_path / "db")
    store.connection.execute("PRAGMA max_page_count = 1")  # It stays at what the file has now.
    with pytest.raises(StoreError, match="full"), store.atomic():
        store.offers.save(OfferRow("small", "", True))
        store.offers.save(OfferRow("large", "x" * 10**6, True))
    assert store.offers.all() == []


def test_a_database_from_a_newer_version_is_left_alone(tmp_path):
    store = Store(tmp_path / "db")
    with store.atomic():
        store.write("INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('gpumarket', 'm999')")
    with pytest.raises(StoreError, match="newer gpumarket"):
        Store(tmp_path / "db")


def test_a_damaged_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "db").write_bytes(b"junk" * 1000)
    with pytest.raises(StoreError, match="db cannot be opened"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == b"junk" * 1000
