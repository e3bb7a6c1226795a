"""Run the command: from its options to its output and exit status."""

import logging
import os
import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from dcell_audit.api import Audit, audit
from dcell_audit.core.errors import UsageError
from dcell_audit.core.words import plural
from dcell_audit.gate.decision import open_findings, with_acceptances
from dcell_audit.gate.options import option_words, parse_acceptance
from dcell_audit.gate.policy import SETTINGS, Policy
from dcell_audit.gate.policy_file import (
    add_acceptances,
    find_policy_file,
    load_policy,
    pyproject_files,
)
from dcell_audit.reports import render
from dcell_audit.reports.folder import check_destination
from dcell_audit.reports.progress import progress_bar
from dcell_audit.reports.safe_text import printable


def run(given: Namespace) -> int:
    if given.verbose:
        _log_to_stderr()
    policy_file = _policy_file(given)
    policy = _policy(given, policy_file)
    if given.report:
        check_destination(given.report)
    with progress_bar() as progress:
        result = audit(
            given.paths,
            data=given.data or (),
            checkpoints=given.checkpoints or (),
            policy=policy,
            since=given.since,
            device=given.device,
            jobs=given.jobs,
            scheduler=given.scheduler,
            curves=given.report is not None,
            progress=progress,
        )
    if given.accept_current and policy_file:
        result = _accept_current(result, given.accept_current, policy_file, is_new=not policy.file)

    _print(render(result, given.format))
    if given.report:
        result.write_report(given.report)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from dcell_audit.reports import github

        github.publish(result)
    return result.exit_status


def _policy_file(given: Namespace) -> Path | None:
    """The file that the policy is read from, and that new acceptances go to."""
    path: Path | None = given.policy
    adds = given.accept_current is not None
    if not (path or given.no_policy):
        found = find_policy_file() or next(iter(pyproject_files() if adds else ()), None)
        path = Path(os.path.relpath(found)) if found else None
    if adds and not (path and given.accept_current.strip()):
        raise UsageError("--accept-current needs a reason, and a pyproject.toml or --policy FILE")
    return path


def _policy(given: Namespace, path: Path | None) -> Policy:
    is_new = given.accept_current and path and not path.exists()
    stored = load_policy(path) if path and not is_new else Policy()
    options = {name: value for name in SETTINGS if (value := getattr(given, name)) is not None}
    accepted = (*stored.accept, *map(parse_acceptance, given.accept or ()))
    return replace(stored, accept=accepted, **options)


def _accept_current(result: Audit, reason: str, path: Path, *, is_new: bool) -> Audit:
    if not (entries := open_findings(result, reason)):
        return result
    add_acceptances(path, entries)
    print(printable(f"Accepted {plural(len(entries), 'finding')} in {path}."), file=sys.stderr)
    command = result.command + f" {shlex.join(option_words('policy', str(path)))}" * is_new
    return replace(with_acceptances(result, entries), command=command)


def _log_to_stderr() -> None:
    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            lines = super().format(record).split("\n")
            return "\n".join(f"dcell-audit: {printable(line)}" for line in lines)

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.getLogger("dcell_audit").addHandler(handler)
    logging.getLogger("dcell_audit").setLevel(logging.DEBUG)


def _print(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again
        if not isinstance(error, BrokenPipeError):  # a reader that has seen enough is no failure
            raise UsageError(f"cannot write the output: {error.strerror}") from None
