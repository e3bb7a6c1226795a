"""Carry what local workers have to say while they work, progress and log records, to the parent."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

_LOGGER = "dcell_audit"


@dataclass(frozen=True)
class Sender:
    """A worker's end. A message is a log record, or the id of a job that finished a checkpoint."""

    pipe: Connection
    lock: Any
    level: int

    def put_nowait(self, message: logging.LogRecord | str) -> None:  # as QueueHandler calls it
        with self.lock:
            self.pipe.send(message)


_sender: Sender | None = None  # in a worker


def start_worker(sender: Sender) -> None:
    global _sender
    _sender = sender
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    logger = logging.getLogger(_LOGGER)
    logger.setLevel(sender.level)
    logger.addHandler(QueueHandler(sender))  # type: ignore[arg-type]
    logger.propagate = False


def send_checkpoint_done(job: str) -> None:
    if _sender:
        _sender.put_nowait(job)


@contextmanager
def receiving(checkpoint_done: Callable[[str], object]) -> Iterator[Sender]:
    """The end to give to `start_worker`. The workers must be gone before the block ends."""
    from loky.backend import get_context

    context = get_context()
    reader, writer = context.Pipe(duplex=False)

    def receive() -> None:
        with reader, suppress(EOFError, OSError):  # the end, or a worker killed in mid-message
            while True:
                message = reader.recv()
                if isinstance(message, str):
                    checkpoint_done(message)
                elif (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    logger.handle(message)

    thread = Thread(target=receive, daemon=True)
    thread.start()
    with writer:
        yield Sender(writer, context.Lock(), logging.getLogger(_LOGGER).getEffectiveLevel())
    thread.join()
