"""Nested settings as one mapping with dotted keys."""

from collections.abc import Mapping
from typing import Any

from dcell_audit.files import limits


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    visited = 0

    def visit(branch: Mapping[Any, Any], path: str, depth: int) -> None:
        nonlocal visited
        visited += len(branch)  # YAML aliases can make a small file a huge or endless tree
        limits.check(visited, limits.CONFIG_ENTRIES, "entries")
        limits.check(depth, limits.NESTING, "levels of nesting")
        for key, value in branch.items():
            if isinstance(value, dict):
                visit(value, f"{path}{key}.", depth + 1)
            else:
                flat[f"{path}{key}"] = value

    visit(tree, prefix, 1)
    return flat
