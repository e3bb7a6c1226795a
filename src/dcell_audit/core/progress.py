"""How a replay, deep inside a job, moves the progress bar without knowing of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

_listener: ContextVar[Callable[[], object] | None] = ContextVar("listener", default=None)
_display: ContextVar[Callable[[float], object] | None] = ContextVar("display", default=None)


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


@contextmanager
def on_advance(show: Callable[[float], object]) -> Iterator[None]:
    """Call `show`, from any thread, with the share of an audit's work that is done."""
    token = _display.set(show)
    try:
        yield
    finally:
        _display.reset(token)


class Tally:
    """The share of the work that is done. Each job counts once, and once for each checkpoint."""

    def __init__(self, checkpoints: Mapping[str, int]) -> None:
        self._left = {job: count + 1 for job, count in checkpoints.items()}
        self._total = sum(self._left.values())
        self._done = 0
        self._show = _display.get()
        self._lock = Lock()

    def checkpoint_done(self, job: str) -> None:
        with self._lock:
            if self._left[job] > 1:  # a job that is tried again reports its checkpoints again
                self._advance(job, 1)

    def job_done(self, job: str) -> None:
        with self._lock:
            self._advance(job, self._left[job])

    def _advance(self, job: str, units: int) -> None:
        self._left[job] -= units
        self._done += units
        if self._show:
            self._show(self._done / self._total)
