"""What a config says about a DCell run's loss and model."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from dcell_audit.core.rules import Problem
from dcell_audit.dcell.rules import CONFIG_CONFLICT
from dcell_audit.files.tables.cells import parse_flag
from dcell_audit.runs.config import Config, count, has_ending, number

# The keys that give each setting, the most telling first. A key may have more sections before it.
_ALPHA = ("regression_task.dcell_loss.alpha", "dcell_loss.alpha", "aux_alpha")
_AUXILIARY, _REDUCTION = ("use_auxiliary_losses",), ("aux_reduction",)
_TERMS, _GRAPH = ("num_go_terms",), ("cell_graph",)
_MODEL = ("model.model_version", "model", "model_name", "model.name", "model._target_", "arch")
_LOSS, _TRANSFORM = ("regression_task.loss",), ("forward_transform",)
LOSS_KEYS = _ALPHA + _AUXILIARY + _REDUCTION
OTHER_KEYS = _TERMS + _GRAPH + _MODEL + _LOSS + _TRANSFORM + ("alpha",)

# How a printed or YAML-dumped HeteroData gives its number of terms.
_GRAPH_TERMS = re.compile(r"gene_ontology(?:=\{|: !!python).*?num_nodes(?:=|: )(\d+)", re.DOTALL)
# Rounding to three digits, as tables do, moves a number by up to this share.
_SAME_ALPHA = 5e-3


def same_alpha(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_SAME_ALPHA)


@dataclass(frozen=True)
class Settings:
    """None stands for what the config does not say."""

    alpha: float | None = None
    auxiliary: bool | None = None
    reduction: str | None = None
    terms: int | None = None
    model: str | None = None
    loss: str | None = None  # a config may hold the settings of several losses; this picks one
    project: str | None = None
    transforms_targets: bool | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        alpha = config.get(_ALPHA, number)
        # A plain "alpha" could be anything's, unless it stands beside the loss's other settings.
        is_flat = any(has_ending(key, _AUXILIARY + _REDUCTION) for key in config.entries)
        if alpha is None and is_flat and "alpha" in config.entries:
            alpha = config.get(("alpha",), number)
        terms, graph = config.get(_TERMS, count), config.get(_GRAPH, _GRAPH_TERMS.search)
        return cls(
            alpha,
            config.get(_AUXILIARY, parse_flag),
            config.get(_REDUCTION, str.lower),
            int(graph[1]) if terms is None and graph else terms,
            config.get(_MODEL, str),
            config.get(_LOSS, str),
            config.project or None,
            bool(config.get(_TRANSFORM, str)) or None,
        )

    @property
    def wants_auxiliary(self) -> bool | None:
        return False if self.alpha == 0 else self.auxiliary

    @property
    def names_dcell(self) -> bool:
        if self.loss:
            return "dcell" in self.loss.lower()
        has_loss_settings = (self.alpha, self.auxiliary, self.reduction) != (None, None, None)
        return has_loss_settings or "dcell" in f"{self.model} {self.project}".lower()


def conflicts(configs: Sequence[Config], believed: Settings) -> Iterator[Problem]:
    """Where a further config, such as an export's, disagrees with the one that is believed."""
    for config in configs[1:]:
        own = Settings.of(config)
        alphas_agree = same_alpha(own.alpha or 0, believed.alpha or 0)
        for name, value, other in [
            ("alpha", None if alphas_agree else own.alpha, believed.alpha),
            ("use_auxiliary_losses", own.auxiliary, believed.auxiliary),
            ("aux_reduction", own.reduction, believed.reduction),
        ]:
            if value is not None and value != other:
                cause = f"gives {name} as {value}, but another source of this run gives {other}"
                yield Problem(CONFIG_CONFLICT, config.path, cause)
