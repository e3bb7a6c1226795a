"""Configs in YAML, read as plain data whatever Python objects they name."""

import re
from pathlib import Path
from typing import Any

import yaml

from dcell_audit.files import limits
from dcell_audit.files.nested import flatten

# Lightning dumps a PyG graph whole, megabytes of it. Parsing that would take seconds.
_GRAPH = re.compile(r"^(([\w-]+): (?:&\w+ )?)!!python/object:torch_geometric\S*$", re.MULTILINE)
_NEXT_KEY = re.compile(r"\n[^\s#]")


class _Loader(yaml.CSafeLoader):
    pass


def _untagged(loader: Any, _tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        pairs = [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
        mapping = {key.value: loader.construct_object(value, deep=True) for key, value in pairs}
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            mapping = {**defaults, **mapping}
        return mapping
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    return node.value


_Loader.add_multi_constructor("", _untagged)
# PyYAML's own would hash keys that are lists, and multiply merged entries without bound.
_Loader.add_constructor("tag:yaml.org,2002:map", lambda loader, node: _untagged(loader, "", node))


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's entries under dotted keys. A PyG graph stays the text that it is."""
    limits.check(path.stat().st_size, limits.YAML_BYTES, "bytes")
    text, graphs = path.read_text(encoding="utf-8-sig"), {}
    while graph := _GRAPH.search(text):
        following = _NEXT_KEY.search(text, graph.end())
        end = following.start() if following else len(text)
        graphs[graph[2]] = text[graph.end() : end]
        text = f"{text[: graph.start()]}{graph[1]}null{text[end:]}"
    limits.check(len(text), limits.CONFIG_BYTES, "bytes of settings")
    try:
        _check_nesting(text)
        tree = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {error}") from None
    if not isinstance(tree, dict | None):
        raise ValueError("not a mapping of settings")
    return {**flatten(tree or {}), **graphs}


def _check_nesting(text: str) -> None:
    """libyaml builds its tree by recursion in C, which deep input would crash."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        limits.check(depth, limits.NESTING, "levels of nesting")
