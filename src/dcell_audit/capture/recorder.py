"""The recorder and guard for plain PyTorch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dcell_audit.capture import files
from dcell_audit.capture.diagnosis import Wrong
from dcell_audit.capture.guard import Expected, Guard
from dcell_audit.capture.loss_call import LossCall, watching
from dcell_audit.capture.passes import PassWriter
from dcell_audit.capture.ranks import Ranks
from dcell_audit.core.arrays import Array
from dcell_audit.files.capture_paths import CAPTURE_FOLDER
from dcell_audit.files.limits import MIB

DEFAULT_BYTES = 256 * MIB


class Recorder:
    """Saves what reaches a loss into `run_folder`, at most `max_bytes` from each rank.

    With `expect` ("sum" or "mean") it also checks a DCell loss's value and gradient, and raises
    `WrongObjective` on every rank if they are another objective's. `alpha` is the weight of the
    auxiliary loss to expect, by default the loss's own. Without `expect`, a broadcast gives one
    warning.

    It only reads tensors and draws no random numbers. If saving fails, it warns and saves no
    more: training and the checks go on.

    >>> recorder = Recorder("runs/first", expect="sum")
    >>> with recorder.step(loss, step):
    ...     total, parts = loss(predictions, outputs, target)
    ...     total.backward()
    """

    def __init__(
        self,
        run_folder: str | Path,
        *,
        expect: Expected | None = None,
        alpha: float | None = None,
        every: int | None = None,
        max_bytes: int = DEFAULT_BYTES,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if every is not None and every < 1:
            raise ValueError(f"every must be at least 1, not {every}")
        ranks = Ranks(rank, world_size)
        self.run_folder = Path(run_folder)
        self.every = every
        self.rank, self.world_size = ranks.rank, ranks.world_size
        self._guard = Guard(expect, alpha, ranks)
        self._passes = PassWriter(self.run_folder)
        self._stopped = False
        self._offered = 0
        self._last_offer: int | None = None

        folder = self.run_folder / CAPTURE_FOLDER
        own = list(folder.glob(f"*-rank-{self.rank}.parquet"))
        self._bytes_left = max_bytes - sum(path.stat().st_size for path in own)
        # The first rank to look sees only earlier attempts. Alone, a rank trusts its own files.
        earlier = folder.glob("*.parquet") if ranks.connected else own
        self.attempt = ranks.first_proposal("attempt", files.next_attempt(earlier))

    @property
    def checked_step(self) -> int | None:
        """The last step whose value and gradient were confirmed, if any."""
        return self._guard.confirmed_step

    @contextmanager
    def step(
        self,
        loss: nn.Module,
        step: int,
        epoch: int | None = None,
        *,
        logged: bool = True,
        backward_inside: bool = False,
    ) -> Iterator[bool]:
        """Wrap a DCell training step whose loss gets logged under the number `step`.

        The 1st, 2nd, 4th, 8th ... such step is saved, or each `every`-th; the block is told
        whether this is one. Those steps are checked as the block ends, and so is the first, even
        with `logged=False`. `backward_inside=True` promises that the block backpropagates the
        loss, so that the guard can object if it does not.
        """
        due = logged and self._is_due(step)
        to_check = self._guard.active and (due or self._guard.owes_check)
        if not to_check and (self._stopped or not due):
            yield due
            return
        with watching(loss) as (calls, problems):
            yield due
            if to_check and not backward_inside:
                for call in calls:
                    call.probe()
        seen = self._guard.examine(loss, calls, problems) if to_check else None
        # The guard's objection keeps this step out of the log, so only the capture can tell of it.
        wrong = seen if isinstance(seen, Wrong) and self._guard.objects_to(seen) else None
        try:
            if (due or wrong) and not self._stopped:
                with self._harmless():
                    self._save_step(step, epoch, calls, problems, wrong, is_logged=due)
        finally:  # even if warnings are errors, since the other ranks wait for this one
            if seen:
                self._guard.conclude(seen, step)

    def batch(
        self,
        epoch: int,
        mode: str,
        logits: Tensor,
        y: Tensor,
        group: Tensor,
        group_counts: Tensor | None = None,
    ) -> None:
        """Save a Group-DRO batch. Call it for every batch, in order, and `close` at the end."""
        if self._stopped:
            return
        with self._harmless():
            labels, groups = (values.numpy(force=True).astype(np.int8) for values in (y, group))
            batch = _floats(logits).astype(np.float32), labels, groups
            counts = None if group_counts is None else group_counts.tolist()
            self._passes.add(epoch, mode, batch, counts)
            self._spend(4 * logits.numel() + 24 * len(logits))

    def close(self) -> None:
        """Join the Group-DRO parts into batches.parquet, and warn if `expect` was never checked."""
        with self._harmless():
            if not self._stopped:
                self._passes.end_pass()
            self._passes.join()
        self._stopped = True
        self._guard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _is_due(self, step: int) -> bool:
        if step != self._last_offer:  # accumulated batches share a step, and the last is logged
            self._offered, self._last_offer = self._offered + 1, step
        count = self._offered
        return (count - 1) % self.every == 0 if self.every else count & (count - 1) == 0

    def _save_step(
        self,
        step: int,
        epoch: int | None,
        calls: list[LossCall],
        problems: list[str],
        wrong: Wrong | None,
        *,
        is_logged: bool,
    ) -> None:
        if problems:
            raise ValueError(problems[0])
        for call in calls[-1:]:
            self._spend(4 * (call.heads.numel() + len(call.target)) + 64 * len(call.names) + 2048)
            captured = files.DCellStep(
                step,
                self.rank,
                self.world_size,
                call.names,
                _floats(call.heads),
                _floats(call.target),
                stage="train" if is_logged else "unlogged",
                epoch=epoch,
                head_shape=call.head_shape,
                target_shape=call.target_shape,
                prediction_shape=call.prediction_shape,
                loss_dtype=str(call.total.dtype).removeprefix("torch."),
                attempt=self.attempt,
                wrong_objective=wrong.found if wrong else None,
                broadcast=bool(wrong and wrong.broadcast),
            )
            folder = self.run_folder / CAPTURE_FOLDER
            folder.mkdir(parents=True, exist_ok=True)
            files.write_step(folder / captured.file_name, captured)

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ValueError("max_bytes is used up")

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no recording is worth a training run
            self._stopped = True
            warnings.warn(f"dcell-audit stopped recording: {error}", RuntimeWarning, stacklevel=2)


def _floats(values: Tensor) -> Array:
    values = values.detach()
    return (values if values.dtype == torch.float64 else values.float()).numpy(force=True)
