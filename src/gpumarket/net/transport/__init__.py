"""Reaching a peer: dialling, relayed circuits, requests, streams, and checking members."""
