"""A team's policy, as kept in pyproject.toml or in a file of its own."""

import json
import math
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from dcell_audit.core.errors import UsageError, reading
from dcell_audit.core.rules import RULES
from dcell_audit.files.atomic import replacing

_PYPROJECT, _SECTION = "pyproject.toml", "dcell-audit"


@dataclass(frozen=True)
class Acceptance:
    run: str
    rule: str
    reason: str

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise UsageError(f"the acceptance for {self.run!r} names an unknown rule {self.rule!r}")
        if not self.reason.strip():
            raise UsageError(f"the acceptance of {self.rule} for {self.run!r} needs a reason")


@dataclass(frozen=True)
class Policy:
    regime: Literal["sum", "mean"] | None = None  # for DCell runs, as is alpha
    alpha: float | None = None
    require_recomputed: bool = False
    accept: tuple[Acceptance, ...] = ()

    def __post_init__(self) -> None:
        if self.regime not in (None, "sum", "mean"):
            raise UsageError(f"regime must be 'sum' or 'mean', not {self.regime!r}")
        if self.alpha is not None and not 0 <= self.alpha < math.inf:
            raise UsageError(f"alpha must be a number from 0 up, not {self.alpha}")


def find_policy_file() -> Path | None:
    """The nearest pyproject.toml at or above the working folder."""
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((f / _PYPROJECT for f in folders if (f / _PYPROJECT).is_file()), None)


def load_policy(path: str | Path) -> Policy:
    with reading(Path(path)):
        return _parse(Path(path), Path(path).read_text(encoding="utf-8-sig"))


def add_acceptances(path: Path, entries: Iterable[Acceptance]) -> None:
    """Append to the file, so that its comments and layout stay."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        table = f"tool.{_SECTION}.accept" if _is_nested(path, tomllib.loads(text)) else "accept"
        for entry in entries:
            lines = [f"{key} = {_toml_string(value)}" for key, value in vars(entry).items()]
            text = "\n".join([text.rstrip("\n"), "", f"[[{table}]]", *lines, ""]).lstrip("\n")
        try:
            _parse(path, text)
        except tomllib.TOMLDecodeError:
            raise ValueError(f"write its 'accept' list as [[{table}]] tables to add more") from None
        with replacing(path.resolve()) as temporary:
            temporary.write_text(text, encoding="utf-8")
            if path.exists():
                temporary.chmod(path.stat().st_mode)


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _is_nested(path: Path, document: dict[str, Any]) -> bool:
    return path.name == _PYPROJECT or "tool" in document


def _parse(path: Path, text: str) -> Policy:
    table = document = tomllib.loads(text)
    if _is_nested(path, document):
        tools = document.get("tool", {})
        if "dcell_audit" in tools:  # passing over it would leave the gate open
            raise ValueError(f"the section is spelled [tool.{_SECTION}]")
        if path.name != _PYPROJECT:
            _refuse_unknown(document, ["tool"])
            _refuse_unknown(tools, [_SECTION])
        table = tools.get(_SECTION, {})
    _refuse_unknown(table, ["regime", "alpha", "require-recomputed", "accept"])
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
