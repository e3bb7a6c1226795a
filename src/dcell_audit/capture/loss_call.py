"""One call of a DCell loss: what went in, what came out, and the gradient that came back."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from dcell_audit.losses.dcell import ROOT_ALIAS

_ARGUMENTS = ("predictions", "outputs", "target")
_PROBE_ERROR = 128  # makes the largest gradient about 256, the middle of float16's upper range
_LARGEST_PROBE = 2.0**15  # the largest power of two in float16


class LossCall:
    """A copy of the loss's arguments. Row 0 of `heads` [T, B] and of the gradient is the root's."""

    def __init__(self, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        predictions, outputs, target = _arguments(args, named)
        heads: dict[str, Tensor] = dict(outputs.get("linear_outputs", {}))
        alias = heads.pop(ROOT_ALIAS, None)
        if any(head.numel() != target.numel() for head in (predictions, *heads.values())):
            raise ValueError("the predictions or a head do not have one value for each target")
        roots = _root_keys(outputs, heads, predictions if alias is None else alias)
        self.root_is_certain = len(roots) == 1
        own = heads.pop(roots[0], None)
        rows = [predictions, *heads.values()]

        self.names = [roots[0], *heads]
        with torch.autocast(predictions.device.type, enabled=False):
            self.heads = torch.stack([row.detach().reshape(-1) for row in rows])
        self.target = target.detach().flatten().clone()
        self.dtypes = {row.dtype for row in rows}
        self.prediction_shape, self.target_shape = tuple(predictions.shape), tuple(target.shape)
        self.head_shape = tuple(rows[1].shape) if heads else None
        self.total = torch.tensor(torch.nan)
        self.parts: Mapping[str, Any] = {}

        self._gradients: list[tuple[int, Tensor]] = []
        self._inputs: dict[tuple[Any, int], int] = {}  # from a place in the graph to its row
        # One tensor under two names has one gradient. It is kept in the first of its rows.
        self.gradient_rows = [self._enter(tensor, row) for row, tensor in enumerate(rows)]
        for other_name in (alias, own):
            if other_name is not None:
                self._enter(other_name, 0)

    def returned(self, result: Any, hooks: ExitStack) -> None:
        """Keep the loss's result, and listen to what its backward pass hands to the heads.

        The hooks sit on the loss's own graph nodes and only read. Hooks on the heads would also
        count what reaches them from elsewhere, such as the root through two of its views.
        """
        self.total, *rest = result if isinstance(result, tuple | list) else [result]
        if not isinstance(self.total, Tensor) or self.total.numel() != 1:
            raise ValueError("the loss did not return one number, alone or first in a tuple")
        self.parts = rest[0] if rest and isinstance(rest[0], Mapping) else {}
        waiting: list[Any] = [self.total.grad_fn]
        seen = {None, self.total.grad_fn}
        while waiting and (node := waiting.pop()):
            rows = {}
            for position, edge in enumerate(node.next_functions):
                if edge in self._inputs:
                    rows[position] = self._inputs[edge]
                elif edge[0] not in seen:
                    seen.add(edge[0])
                    waiting.append(edge[0])
            if rows:
                hooks.enter_context(node.register_hook(partial(self._keep_gradients, rows)))

    def probe(self) -> None:
        """If no backward pass has run, run one that ends at the heads and sets no `.grad`."""
        if self._gradients or not self._inputs or not self.total.requires_grad:
            return
        edges = [GradientEdge(*edge) for edge in self._inputs]
        with suppress(RuntimeError):  # a graph that refuses it is reported as having no gradient
            # As a GradScaler would, keep float16 gradients clear of underflow and of overflow.
            largest = (self.heads.float() - self.target.float()).abs().max()
            scale = (_PROBE_ERROR * len(self.target) / largest).clamp(max=_LARGEST_PROBE)
            scale = scale.to(self.total).expand_as(self.total)
            torch.autograd.grad(self.total, edges, scale, retain_graph=True, allow_unused=True)

    def gradient(self) -> Tensor | None:
        """In float64 on the CPU, with any factor that the trainer put on the loss."""
        if not self._gradients:
            return None
        rows, gradients = zip(*self._gradients, strict=True)
        stacked = torch.stack([gradient.reshape(-1) for gradient in gradients]).cpu().double()
        zeros = stacked.new_zeros(self.heads.shape)
        return zeros.index_add_(0, torch.tensor(rows, device="cpu"), stacked)

    def _enter(self, tensor: Tensor, row: int) -> int:
        if not (tensor.requires_grad and torch.is_grad_enabled()):
            return row
        edge = get_gradient_edge(tensor)
        return self._inputs.setdefault((edge.node, edge.output_nr), row)

    def _keep_gradients(self, rows: dict[int, int], gradients: Any, _incoming: Any) -> None:
        for position, row in rows.items():
            if gradients[position] is not None:
                self._gradients.append((row, gradients[position].detach().clone()))


@contextmanager
def watching(loss: nn.Module) -> Iterator[tuple[list[LossCall], list[str]]]:
    """The calls of `loss` inside the block, and why any others could not be understood."""
    calls: list[LossCall] = []
    problems: list[str] = []
    begun: list[LossCall] = []

    def before(_loss: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        begun.clear()
        try:
            begun.append(LossCall(args, named))
        except Exception as error:  # it must never surface inside the user's forward pass
            problems.append(str(error))

    def after(_loss: nn.Module, _args: Any, result: Any) -> None:
        for call in begun:
            try:
                call.returned(result, hooks)
                calls.append(call)
            except Exception as error:
                problems.append(str(error))

    # Hooks, since torchcell's trainer would not know a wrapper for its own loss class.
    with ExitStack() as hooks:
        untraced = torch.compiler.disable
        hooks.enter_context(loss.register_forward_pre_hook(untraced(before), with_kwargs=True))
        hooks.enter_context(loss.register_forward_hook(untraced(after)))
        yield calls, problems


def _arguments(args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, Any, Tensor]:
    """Keywords of other names than ours fill the open places in their order."""
    others = [*args, *(value for name, value in named.items() if name not in _ARGUMENTS)]
    given = [named[n] if n in named else others.pop(0) if others else None for n in _ARGUMENTS]
    match given:
        case [Tensor() as predictions, Mapping() as outputs, Tensor() as target]:
            return predictions, outputs, target
    raise ValueError("the loss was not called with (predictions, outputs, target)")


def _root_keys(outputs: Mapping[str, Any], heads: dict[str, Tensor], root: Tensor) -> list[str]:
    """The keys that may be the root's. Models from before the fix declare none.

    DCell's root is then the very tensor of its alias, and DCellOpt's a view of the same memory.
    """
    if key := outputs.get("root_key"):
        return [key]
    keys = [key for key, head in heads.items() if head.data_ptr() == root.data_ptr()]
    values = root.detach().flatten()
    keys = keys or [key for key, head in heads.items() if head.detach().flatten().equal(values)]
    if not keys and heads and ROOT_ALIAS not in outputs["linear_outputs"]:
        raise ValueError("outputs has no 'root_key', and no head equals the predictions")
    return keys or [ROOT_ALIAS]
