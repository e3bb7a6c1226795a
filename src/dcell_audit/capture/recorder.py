"""The recorder for plain PyTorch."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dcell_audit.capture import files
from dcell_audit.core.arrays import Array
from dcell_audit.files.capture_paths import BATCHES, CAPTURE_FOLDER, batch_files
from dcell_audit.files.limits import MIB
from dcell_audit.losses.dcell import ROOT_ALIAS

DEFAULT_BYTES = 256 * MIB


class Recorder:
    """Saves what reaches a loss into `run_folder`, at most `max_bytes` from each rank.

    It only reads tensors and draws no random numbers. If recording fails, it warns and stops:
    training goes on.
    """

    def __init__(
        self,
        run_folder: str | Path,
        *,
        every: int | None = None,
        max_bytes: int = DEFAULT_BYTES,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if every is not None and every < 1:
            raise ValueError(f"every must be at least 1, not {every}")
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.run_folder = Path(run_folder)
        self.every = every
        self.rank = torch.distributed.get_rank() if rank is None and distributed else rank or 0
        self.world_size = world_size or (torch.distributed.get_world_size() if distributed else 1)
        earlier = (self.run_folder / CAPTURE_FOLDER).glob(f"*-rank-{self.rank}.parquet")
        self._bytes_left = max_bytes - sum(path.stat().st_size for path in earlier)
        self._stopped = False
        self._offered = 0
        self._last_offer: int | None = None
        self._pass: tuple[int, str] | None = None
        self._batches: list[tuple[Array, Array, Array]] = []
        self._batches_written = 0
        self._parts: list[Path] = []
        self._group_counts: list[float] | None = None

    @contextmanager
    def step(self, loss: nn.Module, step: int, epoch: int | None = None) -> Iterator[None]:
        """Wrap a DCell training step whose loss gets logged under the number `step`.

        The 1st, 2nd, 4th, 8th ... such step is saved, or each `every`-th.
        """
        if step != self._last_offer:  # accumulated batches share a step, and the last is logged
            self._offered, self._last_offer = self._offered + 1, step
        count = self._offered
        due = (count - 1) % self.every == 0 if self.every else count & (count - 1) == 0
        if self._stopped or not due:
            yield
            return

        def save(_loss: nn.Module, args: tuple[Any, ...], named: dict[str, Any], out: Any) -> None:
            with self._harmless():
                self._save_step(step, epoch, [*args, *named.values()], named, out)

        # A hook, since torchcell's trainer would not know a wrapper for its own loss class.
        with loss.register_forward_hook(save, with_kwargs=True):
            yield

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
            if (epoch, mode) != self._pass:
                self._write_pass()
                self._pass = epoch, mode
            if group_counts is not None and mode == "train" and self._group_counts is None:
                self._group_counts = group_counts.tolist()
            self._spend(4 * logits.numel() + 24 * len(logits))
            labels, groups = (values.numpy(force=True).astype(np.int8) for values in (y, group))
            self._batches.append((_floats(logits).astype(np.float32), labels, groups))

    def close(self) -> None:
        """Join the Group-DRO parts into batches.parquet. DCell steps need no closing."""
        with self._harmless():
            if not self._stopped:
                self._write_pass()
            if self._parts:
                files.join_batches(self._parts, self.run_folder / BATCHES)
            self._parts = []
        self._stopped = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _save_step(
        self, step: int, epoch: int | None, given: list[Any], named: dict[str, Any], out: Any
    ) -> None:
        if len(given) != 3:
            raise ValueError("the loss was not called with (predictions, outputs, target)")
        names = ("predictions", "outputs", "target")
        predictions, outputs, target = (named.get(n, v) for n, v in zip(names, given, strict=True))
        root, heads = _root_and_heads(outputs)
        self._spend(4 * target.numel() * (len(heads) + 2) + 64 * len(heads) + 2048)
        with torch.no_grad():
            others = torch.stack(list(heads.values())) if heads else predictions[:0]
            stacked = torch.cat([predictions.reshape(1, -1), others.reshape(-1, target.numel())])
        total = out[0] if isinstance(out, tuple) else out
        captured = files.DCellStep(
            step,
            self.rank,
            self.world_size,
            [root, *heads],
            _floats(stacked),
            _floats(target).ravel(),
            epoch=epoch,
            head_shape=tuple(others.shape[1:]) if heads else None,
            target_shape=tuple(target.shape),
            prediction_shape=tuple(predictions.shape),
            loss_dtype=str(total.dtype).removeprefix("torch."),
        )
        folder = self.run_folder / CAPTURE_FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        files.write_step(folder / captured.file_name, captured)

    def _write_pass(self) -> None:
        if not self._batches or self._pass is None:
            return
        if not self._parts and batch_files(self.run_folder):
            raise FileExistsError(f"{self.run_folder} already holds another run's batches")
        logits, y, group = map(np.concatenate, zip(*self._batches, strict=True))
        numbers = self._batches_written + np.arange(len(self._batches), dtype=np.int32)
        columns = {
            "epoch": np.full(len(y), self._pass[0], np.int32),
            "mode": np.full(len(y), self._pass[1]),
            "batch": numbers.repeat([len(batch[1]) for batch in self._batches]),
            **{f"logit_{index}": column for index, column in enumerate(logits.T)},
            "y": y,
            "group": group,
        }
        path = self.run_folder / f"batches-{len(self._parts):06d}.parquet"
        self.run_folder.mkdir(parents=True, exist_ok=True)
        files.write_batches(path, columns, self._group_counts)
        self._parts.append(path)
        self._batches_written += len(self._batches)
        self._batches = []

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


def _root_and_heads(outputs: Mapping[str, Any]) -> tuple[str, dict[str, Tensor]]:
    heads = dict(outputs.get("linear_outputs", {}))
    alias = heads.pop(ROOT_ALIAS, None)
    # Models from before the fix declare no root_key, but their alias is the root's own tensor.
    same = (name for name, head in heads.items() if head is alias)
    root = outputs.get("root_key") or next(same, None)
    if root is None and heads:
        raise ValueError("outputs has no 'root_key' to name the root's head")
    heads.pop(root, None)
    return root or ROOT_ALIAS, heads


def _floats(values: Tensor) -> Array:
    values = values.detach()
    return (values if values.dtype == torch.float64 else values.float()).numpy(force=True)
