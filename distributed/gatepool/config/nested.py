"""Nested mappings by dotted key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gatepool.errors import GatepoolError


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """By dotted key, as text for a message."""
    before, after = flatten(old), flatten(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return {key: f"{key} {before.get(key)} -> {after.get(key)}" for key in changed}


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A mapping is merged into what is there."""
    if isinstance(value, dict):
        for name, inner in value.items():
            assign(tree, f"{key}.{name}", inner)
        return
    *parents, leaf = key.split(".")
    node: Any = tree
    try:
        for part in parents:
            node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
        node[int(leaf) if isinstance(node, list) else leaf] = str(value) if isinstance(value, Path) else value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise GatepoolError(f"cannot set {key!r}: {'.'.join(parents)!r} has no such part") from None
