"""A policy as kept in pyproject.toml or in a file of its own."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec

from dcell_audit.core.errors import UsageError, reading
from dcell_audit.files.atomic import replacing
from dcell_audit.gate.policy import SETTINGS, Acceptance, Policy

_PYPROJECT, _SECTION = "pyproject.toml", "dcell-audit"
_KEYS = [name.replace("_", "-") for name in (*SETTINGS, "accept")]
_BOM = "\ufeff"


def pyproject_files() -> list[Path]:
    """Those at or above the working folder, the nearest first."""
    folders = (Path.cwd(), *Path.cwd().parents)
    return [folder / _PYPROJECT for folder in folders if (folder / _PYPROJECT).is_file()]


def find_policy_file() -> Path | None:
    """The nearest pyproject.toml that has our section."""
    for path in pyproject_files():
        with reading(path):
            if _section(path, tomllib.loads(path.read_text(encoding="utf-8-sig"))) is not None:
                return path
    return None


def load_policy(path: str | Path) -> Policy:
    path = Path(path)
    with reading(path):
        policy = _parse(path, path.read_text(encoding="utf-8-sig"))
    repo = policy.repo and os.path.normpath(path.parent / policy.repo)
    return replace(policy, repo=repo, file=str(path))


def add_acceptances(path: Path, entries: Iterable[Acceptance]) -> None:
    """The file keeps its comments, layout and line ends."""
    import tomlkit

    with reading(path):
        text = path.read_bytes().decode() if path.exists() else ""
        uses_crlf = "\r\n" in text and "\n" not in text.replace("\r\n", "")
        plain = text.removeprefix(_BOM)
        document: Any = tomlkit.parse(plain.replace("\r\n", "\n") if uses_crlf else plain)
        table = document
        for name in ("tool", _SECTION) if _is_nested(path, document) else ():
            table = table.setdefault(name, tomlkit.table(is_super_table=True))
        for entry in entries:
            if "accept" not in table:
                is_inline = isinstance(table, tomlkit.items.InlineTable)
                table["accept"] = tomlkit.array() if is_inline else tomlkit.aot()
            table["accept"].append(asdict(entry))
        edited = tomlkit.dumps(document)
        _parse(path, edited)
        edited = _BOM * text.startswith(_BOM) + edited.replace("\n", "\r\n" if uses_crlf else "\n")
        with replacing(path.resolve()) as temporary:
            temporary.write_bytes(edited.encode())
            if path.exists():
                temporary.chmod(path.stat().st_mode)


def _is_nested(path: Path, document: dict[str, Any]) -> bool:
    return path.name == _PYPROJECT or "tool" in document


def _section(path: Path, document: dict[str, Any]) -> dict[str, Any] | None:
    """Passing over a misplaced section would leave the gate open, so that is an error."""
    for place in _lookalikes(document, ()):
        if place != ("tool", _SECTION):
            raise ValueError(f"[{'.'.join(place)}] should be spelled [tool.{_SECTION}]")
    if not _is_nested(path, document):
        return document
    if path.name != _PYPROJECT:
        _refuse_unknown(document, ["tool"])
        _refuse_unknown(document["tool"], [_SECTION])
    section: dict[str, Any] | None = document.get("tool", {}).get(_SECTION)
    return section


def _lookalikes(table: dict[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, value in table.items():
        if not isinstance(value, dict):
            continue
        place = (*above, name)
        # Other tools list this package as a dependency, in a table with keys of their own.
        has_our_keys = any(key.replace("_", "-") in _KEYS for key in value)
        is_ours = re.sub("[^a-z]", "", "".join(place).lower()).endswith("dcellaudit")
        if is_ours and (has_our_keys or len(above) < 2):
            yield place
        else:
            yield from _lookalikes(value, place)


def _parse(path: Path, text: str) -> Policy:
    table = _section(path, tomllib.loads(text)) or {}
    _refuse_unknown(table, _KEYS)
    for entry in table.get("accept", []):
        _refuse_unknown(entry, ["run", "rule", "reason"])
    try:
        return msgspec.convert({key.replace("-", "_"): v for key, v in table.items()}, Policy)
    except UsageError as error:
        raise ValueError(str(error)) from None


def _refuse_unknown(table: Iterable[str], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}; the keys here are {', '.join(known)}")
