"""The command: options and exit status."""

import gc
import logging
import os
import shlex
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dcell_audit import __version__
from dcell_audit.core.errors import UsageError
from dcell_audit.reports.safe_text import printable

if TYPE_CHECKING:
    from dcell_audit.gate.policy import Policy

_WRONG_CALL, _INTERRUPTED = 2, 130

Format = StrEnum("Format", ["text", "json", "markdown", "junit"])
Regime = StrEnum("Regime", ["sum", "mean"])

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dcell-audit {__version__}")
        raise typer.Exit


def _option(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


@app.command(context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100})
def command(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH",
            help="Runs, log files, folders to search, or wandb://ENTITY/PROJECT[/RUN].",
        ),
    ],
    data: Annotated[
        list[Path] | None,
        _option("Validation table or dataset folder; turns replay on. Repeatable.", "SAMPLES"),
    ] = None,
    checkpoints: Annotated[
        list[Path] | None, _option("Also look for checkpoints here. Repeatable.", "DIR")
    ] = None,
    format: Annotated[Format, _option("What to print (default: text).")] = Format.text,
    report: Annotated[
        Path | None, _option("Write the HTML, Markdown, JSON and Parquet report here.", "DIR")
    ] = None,
    since: Annotated[
        str | None, _option("Leave out runs that ended before YYYY-MM-DD, or 7d ago.", "DATE")
    ] = None,
    policy: Annotated[
        Path | None, _option("Policy file (default: the nearest pyproject.toml with one).", "FILE")
    ] = None,
    no_policy: Annotated[bool, Option("--no-policy", help="Look for no policy file.")] = False,
    trust_config: Annotated[
        bool | None, _option("Whether a run may pass on a valid config that its logs agree with.")
    ] = None,
    fixed_in: Annotated[
        str | None, _option("The commit that fixed the loss, to judge each run's commit by.", "REV")
    ] = None,
    repo: Annotated[
        str | None, _option("The git repository for --fixed-in (default: this folder).", "DIR")
    ] = None,
    regime: Annotated[Regime | None, _option("The regime that DCell runs must use.")] = None,
    alpha: Annotated[float | None, _option("The alpha that DCell runs must use.", "X")] = None,
    require_recomputed: Annotated[
        bool | None, _option("Whether a pass must rest on checkpoints or captures.")
    ] = None,
    require_recent: Annotated[
        float | None, _option("Fail unless some run logged within so many days.", "DAYS")
    ] = None,
    accept: Annotated[
        list[str] | None, _option("Accept one finding. Repeatable.", "RUN:RULE:REASON")
    ] = None,
    accept_current: Annotated[
        str | None, _option("Add today's findings to the policy file as accepted.", "REASON")
    ] = None,
    device: Annotated[str, _option("Where to replay: cpu (default) or cuda.", "NAME")] = "cpu",
    jobs: Annotated[
        int | None, _option("Number of processes (default: by the size of the work).", "N")
    ] = None,
    scheduler: Annotated[str | None, _option("Audit on this Dask cluster.", "ADDRESS")] = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Log what was found, tried and passed over.")
    ] = False,
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Tell which DCell and Group-DRO runs optimised the wrong loss.

    Exit status: 1 if a run is affected or a mismatch; else 3 if one is inconclusive or unreadable,
    or nothing was audited; 2 for a wrong call; else 0.
    """
    from dcell_audit.api import audit
    from dcell_audit.gate.decision import open_findings, with_acceptances
    from dcell_audit.gate.options import parse_acceptance
    from dcell_audit.gate.policy_file import add_acceptances
    from dcell_audit.reports import github, render
    from dcell_audit.reports.folder import check_destination
    from dcell_audit.reports.progress import progress_bar

    if verbose:
        _log_to_stderr()
    rules, policy_file = _policy(policy, searches=not no_policy, adds=accept_current is not None)
    if accept_current is not None and not (policy_file and accept_current.strip()):
        raise UsageError("--accept-current needs a reason, and a pyproject.toml or --policy FILE")
    flags: dict[str, Any] = {
        "regime": regime,
        "alpha": alpha,
        "require_recomputed": require_recomputed,
        "trust_config": trust_config,
        "fixed_in": fixed_in,
        "repo": repo,
        "require_recent": require_recent,
        "accept": (*rules.accept, *map(parse_acceptance, accept or ())),
    }
    rules = replace(rules, **{name: value for name, value in flags.items() if value is not None})
    if report:
        check_destination(report)

    with progress_bar() as progress:
        result = audit(
            paths,
            data=data or (),
            checkpoints=checkpoints or (),
            policy=rules,
            since=since,
            device=device,
            jobs=jobs,
            scheduler=scheduler,
            curves=report is not None,
            progress=progress,
        )
    if accept_current and policy_file and (entries := open_findings(result, accept_current)):
        add_acceptances(policy_file, entries)
        print(printable(f"Accepted {len(entries)} findings in {policy_file}."), file=sys.stderr)
        result = with_acceptances(result, entries)
        if not rules.file:
            result = replace(
                result, command=f"{result.command} --policy {shlex.quote(str(policy_file))}"
            )

    _print(render(result, format))
    if report:
        result.write_report(report)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        github.publish(result)
    raise typer.Exit(result.exit_status)


def _policy(given: Path | None, *, searches: bool, adds: bool) -> "tuple[Policy, Path | None]":
    """The policy, and the file that new acceptances go to. `adds` lets that file be a new one."""
    from dcell_audit.gate.policy import Policy
    from dcell_audit.gate.policy_file import find_policy_file, load_policy, pyproject_files

    path = given
    if searches and not given:
        found = find_policy_file() or next(iter(pyproject_files() if adds else ()), None)
        path = Path(os.path.relpath(found)) if found else None
    is_new = adds and path and not path.exists()
    return load_policy(path) if path and not is_new else Policy(), path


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


def main() -> None:
    # Importing and unpickling make a million objects and next to no garbage.
    gc.set_threshold(200_000, 20, 100)
    try:
        app(prog_name="dcell-audit")
    except UsageError as error:
        print(printable(f"dcell-audit: {error}"), file=sys.stderr)
        sys.exit(_WRONG_CALL)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # spares the interpreter's exit a last walk over them
