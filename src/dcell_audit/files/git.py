"""Ask a git repository about its commits, with read-only plumbing alone."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from dcell_audit.core.errors import UsageError

_HASH = re.compile(r"[0-9a-f]{7,64}")
_SECONDS = 60  # git answers in milliseconds, unless a network file system hangs


@dataclass(frozen=True)
class Revision:
    repository: Path
    commit: str

    @classmethod
    def find(cls, repository: Path, name: str) -> Self:
        try:
            if _git(repository, "rev-parse", "--git-dir").returncode:
                raise UsageError(f"{repository} is no git repository: name one with --repo")
            commit = _resolve(repository, name)
        except FileNotFoundError:
            raise UsageError("--fixed-in needs git, which is not on the PATH") from None
        if not commit:
            raise UsageError(f"the repository {repository} has no revision {name!r}")
        return cls(repository, commit)

    def is_in(self, commit: str) -> bool | None:
        """Whether a commit's history holds this one. None if the repository cannot tell."""
        return _is_ancestor(self, commit.lower())


@lru_cache(maxsize=4096)
def _is_ancestor(revision: Revision, logged: str) -> bool | None:
    repository = revision.repository
    commit = _resolve(repository, logged) if _HASH.fullmatch(logged) else None
    if not commit or not commit.startswith(logged):  # a branch may be named like a hash
        return None
    answer = _git(repository, "merge-base", "--is-ancestor", revision.commit, commit).returncode
    if answer == 0:
        return True
    # A shallow clone lacks the history that may join the two.
    is_whole = _git(repository, "rev-parse", "--is-shallow-repository").stdout.strip() == "false"
    return False if answer == 1 and is_whole else None


def _resolve(repository: Path, name: str) -> str | None:
    done = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    return None if done.returncode else done.stdout.strip()


def _git(repository: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    # Inside a git hook, GIT_DIR would overrule the folder. A partial clone must fetch nothing.
    environment = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
    return subprocess.run(
        ["git", "--no-replace-objects", "-C", repository, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
        check=False,
    )
