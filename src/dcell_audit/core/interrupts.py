"""Keep Ctrl-C out of the moments in which it would leave a mess."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any


@contextmanager
def held() -> Iterator[None]:
    """An interrupt or a request to end waits until the block is done."""
    waiting: list[int] = []
    with _handled(lambda number, _frame: waiting.append(number), signal.SIGINT, signal.SIGTERM):
        yield
    for number in waiting:
        signal.raise_signal(number)


@contextmanager
def ignored() -> Iterator[None]:
    """Processes started in the block go on ignoring Ctrl-C, and leave it to their parent."""
    with _handled(signal.SIG_IGN, signal.SIGINT):
        yield


@contextmanager
def _handled(handler: Any, *numbers: int) -> Iterator[None]:
    with ExitStack() as restore:
        with suppress(ValueError):  # only the main thread handles signals
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
