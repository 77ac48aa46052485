"""A hub's books in PostgreSQL, which several of its processes can share. `url` and `schema` need no extra."""
