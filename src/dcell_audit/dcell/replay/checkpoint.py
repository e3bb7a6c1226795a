"""A Lightning checkpoint of torchcell's DCell or DCellOpt."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.errors import reading
from dcell_audit.dcell.replay.hierarchy import read_hierarchy
from dcell_audit.dcell.replay.progress import Progress
from dcell_audit.files.torch_archive import Archive, Stored

_FIRST_WEIGHT = re.compile(r"(.*)subsystems\.0\.linear\.weight")
_LINEAR = "subsystems.%d.linear.weight"
_BATCH_NORM = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Weights:
    """The parameters of one layer of the hierarchy, its terms joined."""

    linear: Array  # [inputs of all terms, units]
    bias: Array  # [terms, units]
    batch_norm: Array  # [4, terms, units]: weight, bias, running mean, running variance
    head: Array  # [terms, units]
    head_bias: Array  # [terms]


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._archive = Archive(path)
            content = self._archive.content
            state = content.get("state_dict", {}) if isinstance(content, dict) else {}
            self._state = {key.replace("_orig_mod.", ""): value for key, value in state.items()}
            first = next(filter(None, map(_FIRST_WEIGHT.fullmatch, self._state)), None)
            if not first:
                raise ValueError("another model's checkpoint: it has no DCell subsystems")
            self._prefix = first[1]
            settings = content.get("hyper_parameters", {})
            if "cell_graph" not in settings:
                raise ValueError("holds no hierarchy (hyper_parameters['cell_graph'])")
            self.hierarchy = read_hierarchy(self._archive, settings["cell_graph"], self._units)
            self.batch_size = int(settings.get("batch_size") or 0) or None
            self.progress = Progress.of(content)
            self.optimizers: list[dict[str, Any]] = content.get("optimizer_states") or []

    @cached_property
    def tensors(self) -> dict[str, Stored]:
        """The model's parameters and buffers, in the order of its state dict."""
        own = (item for item in self._state.items() if item[0].startswith(self._prefix))
        return {key.removeprefix(self._prefix): tensor for key, tensor in own}

    def array(self, tensor: Stored) -> Array:
        return self._archive.array(tensor)

    @property
    def digest(self) -> str:
        """The SHA-256 of the bytes that were replayed, whatever the file holds by now."""
        return self._archive.file.sha256

    @cached_property
    def weights(self) -> list[Weights]:
        with reading(self.path):
            return [self._layer_weights(terms) for terms in self.hierarchy.layers]

    def _layer_weights(self, terms: list[int]) -> Weights:
        hierarchy, units = self.hierarchy, self.hierarchy.units[terms[0]]

        def each(key: str) -> list[Array]:
            return [self._archive.array(self._state[self._prefix + key % term]) for term in terms]

        def joined(key: str, width: int = units) -> Array:
            values: Array = np.concatenate(each(key), axis=None, dtype=np.float32)
            if len(values) != len(terms) * width:
                raise ValueError(f"{key % terms[0]} or a neighbour does not fit the hierarchy")
            return values.reshape(len(terms), width)

        linear = each(_LINEAR)
        for term, matrix in zip(terms, linear, strict=True):
            inputs = sum(hierarchy.units[child] for child in hierarchy.children[term])
            if matrix.shape != (units, inputs + max(len(hierarchy.genes[term]), 1)):
                raise ValueError(f"{_LINEAR % term} does not fit the hierarchy")
        return Weights(
            linear=np.concatenate(linear, axis=1, dtype=np.float32).T,
            bias=joined("subsystems.%d.linear.bias"),
            batch_norm=np.stack([joined(f"subsystems.%d.batch_norm.{k}") for k in _BATCH_NORM]),
            head=joined("linear_heads.%d.weight"),
            head_bias=joined("linear_heads.%d.bias", 1)[:, 0],
        )

    def _units(self, term: int) -> int:
        return int(self._state[self._prefix + _LINEAR % term].shape[0])
