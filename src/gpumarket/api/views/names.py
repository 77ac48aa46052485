"""The names that answers show beside keys."""

from collections.abc import Mapping

from gpumarket.node.node import Node


def member_names(node: Node) -> Mapping[str, str]:
    """By key."""
    return node.gate.names.by_key if node.gate else {}


def member_name(node: Node, key: str) -> str | None:
    return member_names(node).get(key)


def seller_name(node: Node, key: str, chosen: str | None) -> str | None:
    """The name that it chose. If there is none, or it could pass for another member's, its name as a member."""
    is_borrowed = chosen and node.gate and node.gate.names.is_anothers(chosen, key)
    return chosen if chosen and not is_borrowed else member_name(node, key)
