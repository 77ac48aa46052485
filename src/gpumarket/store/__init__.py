"""Tables, migrations and the outbox, in one SQLite file."""

from gpumarket.lazy_imports import deferring, hiding

# It takes up NumPy and pandas for their types of column, and click and dateutil for its command line.
with hiding("numpy", "pandas"), deferring("click", "dateutil"):
    import sqlite_utils  # noqa: F401
