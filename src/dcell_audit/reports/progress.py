"""A progress bar on stderr, for terminals only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dcell_audit.core.progress import on_advance


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """The callback for `audit(progress=...)` counts the runs. The bar moves by checkpoint too."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[runs]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Finding runs", total=None, runs="")
        with on_advance(lambda share: bar.update(task, completed=share)):
            yield lambda done, total: bar.update(
                task, total=1, description="Auditing", runs=f"{done:,}/{total:,} runs"
            )
