"""The client of a node's API, and the JSON shapes that it shares with `api`."""
