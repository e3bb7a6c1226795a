"""Adam's moments in a checkpoint, found by the name of their parameter."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.replay.checkpoint import Checkpoint

_PARAMETER = re.compile(r"(subsystems\.\d+\.(linear|batch_norm)|linear_heads\.\d+)\.(weight|bias)")


class CannotTell(Exception):
    """The training state shows nothing. The message says why, as a clause."""


class NoMoments(CannotTell):
    """The checkpoint holds no moments that can be used, though its weights may be sound."""


@dataclass(frozen=True)
class Moments:
    """One parameter's running averages of its gradient, flattened and free of Adam's start bias."""

    first: Array
    second: Array


class Adam:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        if not checkpoint.optimizers:
            raise NoMoments("it holds no optimizer state")
        groups = [group for own in checkpoint.optimizers for group in own["param_groups"]]
        # Other optimizers also keep an `exp_avg`, but only Adam and AdamW have this setting.
        if any("amsgrad" not in group for group in groups):
            raise NoMoments("its optimizer is neither Adam nor AdamW")
        if len(groups) != 1:
            raise NoMoments("its optimizer has several groups of parameters")
        self.beta1, self.beta2 = map(float, groups[0]["betas"])
        self._states = _by_name(checkpoint, groups[0]["params"], checkpoint.optimizers[0]["state"])
        self.steps = self._steps(self._state(f"linear_heads.{checkpoint.hierarchy.root}.bias"))

    @property
    def steps_averaged(self) -> float:
        """`exp_avg` is as noisy as a plain mean over this many steps."""
        return (1 + self.beta1) / (1 - self.beta1)

    def of(self, name: str) -> Moments:
        state, array = self._state(name), self._checkpoint.array
        if self._steps(state) != self.steps:
            raise CannotTell(f"{name} was not trained on every step")
        first, second = (
            array(state[key]).ravel().astype(np.float64) / (1 - beta**self.steps)
            for key, beta in (("exp_avg", self.beta1), ("exp_avg_sq", self.beta2))
        )
        if not np.isfinite(first + second).all():
            raise CannotTell("its optimizer state holds NaN or infinity")
        return Moments(first, second)

    def _state(self, name: str) -> dict[str, Any]:
        if not (state := self._states[name]):
            raise CannotTell(f"{name} was never trained")
        return state

    def _steps(self, state: dict[str, Any]) -> int:
        step = state["step"]  # a plain number before torch 1.12
        return step if isinstance(step, int) else int(self._checkpoint.array(step))


def _by_name(
    checkpoint: Checkpoint, numbers: list[int], states: dict[int, dict[str, Any]]
) -> dict[str, dict[str, Any] | None]:
    """The optimizer numbers its parameters in the order of the state dict.

    Parameters that are not DCell's, such as `model.dummy`, come before or after all the others.
    """
    shapes = {name: t.shape for name, t in checkpoint.tensors.items() if _PARAMETER.fullmatch(name)}
    for before in range(len(numbers) - len(shapes) + 1):
        found = dict(zip(shapes, map(states.get, numbers[before:]), strict=False))
        if all(not own or own["exp_avg"].shape == shapes[name] for name, own in found.items()):
            return found
    raise NoMoments("its optimizer state does not line up with the model's parameters")
