"""The command: options and exit status."""

import gc
import os
import shlex
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dcell_audit import __version__
from dcell_audit.core.errors import UsageError
from dcell_audit.reports.safe_text import printable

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
        list[Path], Argument(metavar="PATH", help="Runs, log files, or folders to search.")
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
    policy: Annotated[
        Path | None, _option("Policy file (default: the nearest pyproject.toml).", "FILE")
    ] = None,
    regime: Annotated[Regime | None, _option("The regime that DCell runs must use.")] = None,
    alpha: Annotated[float | None, _option("The alpha that DCell runs must use.", "X")] = None,
    require_recomputed: Annotated[
        bool | None, _option("Whether a pass must rest on recomputation.")
    ] = None,
    accept_current: Annotated[
        str | None, _option("Add today's findings to the policy file as accepted.", "REASON")
    ] = None,
    device: Annotated[str, _option("Where to replay: cpu (default) or cuda.", "NAME")] = "cpu",
    jobs: Annotated[int | None, _option("Local processes (default: as pays).", "N")] = None,
    scheduler: Annotated[str | None, _option("Audit on this Dask cluster.", "ADDRESS")] = None,
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Tell which DCell and Group-DRO runs optimised the wrong loss.

    Exit status: 1 if a run is affected or a mismatch; else 3 if one is inconclusive or unreadable,
    or nothing was audited; 2 for a wrong call; else 0.
    """
    from dcell_audit.api import audit
    from dcell_audit.gate.decision import apply_policy, open_findings
    from dcell_audit.gate.policy import Policy, add_acceptances, find_policy_file, load_policy
    from dcell_audit.reports import github, render
    from dcell_audit.reports.folder import check_destination
    from dcell_audit.reports.progress import progress_bar

    policy_file = policy or find_policy_file()
    if accept_current is not None and not (policy_file and accept_current.strip()):
        raise UsageError("--accept-current needs a reason, and a pyproject.toml or --policy FILE")
    to_create = accept_current and policy_file and not policy_file.exists()
    rules = load_policy(policy_file) if policy_file and not to_create else Policy()
    flags: dict[str, Any] = {
        "regime": regime,
        "alpha": alpha,
        "require_recomputed": require_recomputed,
    }
    flags = {name: value for name, value in flags.items() if value is not None}
    rules = replace(rules, **flags)
    if report:
        check_destination(report)

    with progress_bar() as progress:
        plain = audit(
            paths,
            data=data or (),
            checkpoints=checkpoints or (),
            device=device,
            jobs=jobs,
            scheduler=scheduler,
            curves=report is not None,
            progress=progress,
        )
    plain = replace(plain, command=plain.command + _policy_words(policy, flags))
    result = apply_policy(plain, rules)
    if accept_current and policy_file and (entries := open_findings(result, accept_current)):
        add_acceptances(policy_file, entries)
        print(printable(f"Accepted {len(entries)} findings in {policy_file}."), file=sys.stderr)
        result = apply_policy(plain, replace(rules, accept=(*rules.accept, *entries)))

    _print(render(result, format))
    if report:
        result.write_report(report)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        github.publish(result)
    raise typer.Exit(result.exit_status)


def _policy_words(policy: Path | None, flags: dict[str, Any]) -> str:
    words = ["--policy", str(policy)] if policy else []
    for name, value in flags.items():
        option = name.replace("_", "-")
        is_switch = isinstance(value, bool)
        words += (
            [f"--{'' if value else 'no-'}{option}"] if is_switch else [f"--{option}", str(value)]
        )
    return "".join(f" {shlex.quote(word)}" for word in words)


def _print(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again
        if not isinstance(error, BrokenPipeError):  # a reader that has seen enough is no failure
            raise UsageError(f"cannot write the output: {error.strerror}") from None


def main() -> None:
    # Importing torch and unpickling make a million objects and next to no garbage.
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
