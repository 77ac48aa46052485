"""The names that answers show beside keys."""

from gpumarket.node.node import Node


def member_name(node: Node, key: str) -> str | None:
    return node.gate.names.by_key.get(key) if node.gate else None


def seller_name(node: Node, key: str, chosen: str | None) -> str | None:
    """The one that it chose, unless that could pass for another member's. Or else the one that it has as a member."""
    is_borrowed = chosen and node.gate and node.gate.names.is_anothers(chosen, key)
    return chosen if chosen and not is_borrowed else member_name(node, key)
