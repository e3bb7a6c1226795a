"""Which logged names and config keys are worth reading. The faults say; the readers only ask."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from dcell_audit.runs.config import Config, has_ending, key_name
from dcell_audit.runs.metrics import EPOCH, PLAIN, is_result
from dcell_audit.runs.trainer import TRAINER_KEYS


class Name(NamedTuple):
    prefix: str  # a Lightning logger's, such as "fold0"; mostly empty
    metric: str


@dataclass(frozen=True)
class Vocabulary:
    # Each takes a logged name in lower case, and gives the audit's name for it or None.
    namers: tuple[Callable[[str], str | None], ...] = ()
    loss_keys: tuple[str, ...] = ()  # endings of the config keys that set the objective
    other_keys: tuple[str, ...] = ()

    def __add__(self, other: "Vocabulary") -> "Vocabulary":
        return Vocabulary(
            self.namers + other.namers,
            self.loss_keys + other.loss_keys,
            self.other_keys + other.other_keys,
        )

    def metric(self, logged: str) -> str | None:
        """The audit's name for a logged one, or None for a metric that it has no use for."""
        name = _parsed(self.namers, logged)
        return name.metric if name else None

    def metrics(self, logged: Iterable[str]) -> dict[str, str]:
        """The audit's name for each useful one of all the names in a log.

        A prefix is a logger's if the epoch has it too, or if no result goes without one.
        Otherwise it marks another quantity, as in "best/val/loss".
        """
        names = {text: name for text in logged if (name := _parsed(self.namers, text))}
        prefixes = {"", *(name.prefix for name in names.values() if name.metric == EPOCH)}
        if not any(n.prefix in prefixes and is_result(n.metric) for n in names.values()):
            prefixes |= {name.prefix for name in names.values()}
        return {text: name.metric for text, name in names.items() if name.prefix in prefixes}

    def is_loss_setting(self, key: str) -> bool:
        return has_ending(key_name(key), self.loss_keys)

    def may_hold_loss_setting(self, key: str) -> bool:
        """Also true of a section, since one cell may hold it whole."""
        return _is_key_or_section(self.loss_keys, key)

    def may_hold_setting(self, key: str) -> bool:
        return _is_key_or_section(self.loss_keys + self.other_keys + TRAINER_KEYS, key)

    def loss_settings(self, config: Config) -> frozenset[tuple[str, str]]:
        """Equal for two configs of one format that set the same objective."""
        texts = ((key, config.text(key)) for key in config.entries if self.is_loss_setting(key))
        return frozenset((key.rpartition(".")[2], text.lower()) for key, text in texts if text)


@lru_cache(maxsize=65536)
def _parsed(namers: tuple[Callable[[str], str | None], ...], logged: str) -> Name | None:
    text = logged.lower().replace(" ", "_")
    if text in PLAIN:
        return Name("", PLAIN[text])
    for start in (0, *(mark.end() for mark in re.finditer("[-/]", text[:200]))):
        rest = text[start:]
        found = EPOCH if rest == EPOCH else next(filter(None, (n(rest) for n in namers)), None)
        if found:
            return Name(text[:start], found)
    return None


@lru_cache(maxsize=65536)
def _is_key_or_section(endings: tuple[str, ...], key: str) -> bool:
    sections = [section for ending in endings for section in ending.split(".")[:-1]]
    return has_ending(key_name(key), (*endings, *sections, "config", "hparams"))
