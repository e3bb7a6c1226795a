"""The errors that users see as messages, never as tracebacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UsageError(Exception):
    """A wrong call: the command exits with status 2."""


class InputError(UsageError):
    """A file that cannot be used. Inside a run it becomes a finding on that run."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path.name}: {self.cause}"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame `path` for whatever goes wrong inside: damaged files make parsers raise anything."""
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise InputError(path, error.strerror or str(error)) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if not isinstance(error, ValueError) or not cause:
            cause = f"cannot be read ({type(error).__name__} {cause})"
        raise InputError(path, cause) from error
