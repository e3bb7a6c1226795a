"""Call a function for many items on a Dask cluster, and notice when the scheduler is lost."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from dcell_audit.core.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_QUIET_SECONDS = 2  # without a result for this long, ask whether the scheduler is still there
_ANSWER_SECONDS = 30  # Dask's own default patience with a busy peer

_log = logging.getLogger(__name__)


def map_on_cluster(
    function: Callable[[Item], Result], items: Sequence[Item], address: str
) -> Iterator[tuple[Item, Result | BaseException]]:
    """Each item with its result or its own error, in any order.

    Dask gives a dead worker's items to the others, and gives up on one that kills several.
    """
    client = _connect(address)
    try:
        executor = client.get_executor(pure=False)
        finished: SimpleQueue[Future[Result]] = SimpleQueue()
        pending = {}
        for item in items:
            try:
                future = executor.submit(function, item)
            except Exception:
                _check_scheduler(client, address)
                raise
            pending[future] = item
            future.add_done_callback(finished.put)
        while pending:
            try:
                future = finished.get(timeout=_QUIET_SECONDS)
            except Empty:  # a scheduler that is shut down or frozen leaves its futures open
                _check_scheduler(client, address)
                continue
            if future.cancelled():
                raise _lost(address)
            if error := future.exception():
                _check_scheduler(client, address)
            yield pending.pop(future), error or future.result()
    finally:
        _close(client)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs the extra 'dask': install dcell-audit[dask]") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None


def _close(client: Any) -> None:
    """This also cancels what is left. Dask would log a traceback if it was trying to reconnect."""
    dask_log = logging.getLogger("distributed.client")
    was_disabled, dask_log.disabled = dask_log.disabled, True
    try:
        with suppress(OSError):  # a frozen scheduler does not answer
            client.close(timeout=_QUIET_SECONDS)
    finally:
        dask_log.disabled = was_disabled


def _check_scheduler(client: Any, address: str) -> None:
    if client.status != "running":
        raise _lost(address)
    try:
        workers = client.sync(client.scheduler.ncores, callback_timeout=_ANSWER_SECONDS)
    except Exception:  # Dask raises a different class at each stage of closing
        raise _lost(address) from None
    if not workers:
        _log.info("The Dask scheduler at %s has no workers yet.", address)


def _lost(address: str) -> UsageError:
    return UsageError(
        f"the Dask scheduler at {address} stopped or restarted before the audit was done. "
        "Start it again, or audit without --scheduler."
    )
