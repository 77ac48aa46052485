import pytest

from gpumarket.hub.database import HUB, Sqlite
from gpumarket.hub.postgres import schema
from gpumarket.hub.postgres.url import DatabaseUrl


@pytest.fixture
def empty_postgres(reused_database):
    """Each call empties the one database, and gives a process's connections to it."""
    from gpumarket.hub.postgres.database import Postgres

    made = []

    def empty():
        for each in made:
            each.close()
        made[:] = [sql := Postgres(DatabaseUrl.read(reused_database), is_serving=True)]
        with sql.locking(HUB):
            sql.write(f"DROP SCHEMA IF EXISTS {schema.SCHEMA} CASCADE")
            schema.migrate(sql)
        return sql

    yield empty
    for each in made:
        each.close()


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request):
    """Makes an empty database. A test that takes this is part of the contract of both kinds."""
    return request.getfixturevalue("empty_postgres") if request.param == "postgres" else lambda: Sqlite(None)
