"""How the client reaches a node: its address, HTTP with retries, and WebSockets."""
