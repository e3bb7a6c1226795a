"""A run's config, however its keys were joined and its values spelled."""

import ast
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

from dcell_audit.core.errors import InputError
from dcell_audit.files import limits
from dcell_audit.files.nested import flatten
from dcell_audit.files.tables.cells import parse_numbers, tidy

T = TypeVar("T")


@dataclass(frozen=True)
class Config:
    entries: dict[str, Any]  # under dotted keys in lower case
    path: Path
    whole: bool  # the run's own, as opposed to an export, which keeps only some keys
    project: str | None = None

    @classmethod
    def of(
        cls, flat: Mapping[str, Any], path: Path, *, whole: bool, project: str | None = None
    ) -> Self:
        return cls({key_name(key): value for key, value in _opened(flat)}, path, whole, project)

    def text(self, key: str) -> str | None:
        """A key's value as text, or None where it is blank."""
        value = self.entries[key]
        if isinstance(value, list):  # only its length matters, and aliases can make it endless
            value = [0] * len(value)
        text = tidy(value)
        # NaN is pandas' blank, and "${...}" is a reference that Hydra has not resolved.
        return None if text is None or text[:4].lower() == "nan" or text[:2] == "${" else text

    def get(self, endings: tuple[str, ...], parse: Callable[[str], T | None]) -> T | None:
        """The first value under a key that has one of the endings. Earlier endings win."""
        return next(self.values(endings, parse), None)

    def values(self, endings: tuple[str, ...], parse: Callable[[str], T]) -> Iterator[T]:
        keys = sorted((key for key in self.entries if key.endswith(endings)), key=len)
        for key in (key for ending in endings for key in keys if has_ending(key, (ending,))):
            try:
                if (text := self.text(key)) is not None:
                    yield parse(text)
            except ValueError as error:
                raise InputError(self.path, f"{key}: {error}") from None


@lru_cache(maxsize=65536)
def key_name(key: str) -> str:
    return re.sub(r"[ -]", "_", key.lower()).replace("/", ".").removesuffix(".value")


@lru_cache(maxsize=65536)
def has_ending(key: str, endings: tuple[str, ...]) -> bool:
    """Whether a dotted key ends in one of these, whatever sections come before."""
    return f".{key}".endswith(tuple(f".{ending}" for ending in endings))


def find_column(names: Iterable[str], spellings: tuple[str, ...]) -> str | None:
    """The column that has the first of these spellings, in any letter case."""
    by_key = {key_name(name): name for name in names}
    return next((by_key[key] for key in spellings if key in by_key), None)


def number(text: str, *, whole: bool = False) -> float:
    (value,) = parse_numbers([text], whole=whole, comma_is_decimal=True)
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not finite")
    return value


def count(text: str) -> int | None:
    """None for "auto", -1 and the like."""
    return int(number(text, whole=True)) if text[0].isdigit() else None


def _opened(flat: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The entries, with each section that was saved as text opened."""
    for key, value in flat.items():
        section = _section(value) if isinstance(value, str) else value
        if isinstance(section, dict):
            yield from _opened(flatten(section, f"{key}."))
        else:
            yield key, value


def _section(text: str) -> object:
    """What JSON, or the text that Python prints for a dict, stands for. Nothing is run."""
    if text.startswith("{") and len(text) <= limits.CONFIG_BYTES:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return _literal(ast.parse(text, mode="eval").body)
    return None


def _literal(node: ast.expr) -> object:
    """Values that are no literals, such as `nan` or `PosixPath('x')`, stay text."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_literal(key)): _literal(value) for key, value in pairs if key}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)
