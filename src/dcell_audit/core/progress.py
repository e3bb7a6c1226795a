"""How a replay, deep inside a job, tells whoever listens that it has finished a checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[], object] | None] = ContextVar("listener", default=None)


def checkpoint_done() -> None:
    """Call this after each checkpoint, in the thread that audits the job."""
    if listener := _listener.get():
        listener()


@contextmanager
def on_checkpoint(listener: Callable[[], object]) -> Iterator[None]:
    """Call `listener` for each checkpoint that is done inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
