"""Tables, migrations and the outbox, in one SQLite file."""
