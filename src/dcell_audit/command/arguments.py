"""The command's options. argparse, since a framework's import would be a fifth of a short audit."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path

from dcell_audit import __version__


def parse(words: list[str]) -> Namespace:
    """Options may stand between the paths. All that follows `--` is a path."""
    if "--" in words:  # argparse loses this mark when it allows for options between the paths
        at = words.index("--")
        words = words[:at] + [f"./{w}" if w.startswith("-") else w for w in words[at + 1 :]]
    return _parser().parse_intermixed_args(words)


def _path(text: str) -> Path:
    if not text:  # as from a variable that is not set
        raise ArgumentTypeError("is empty")
    return Path(text)


def _parser() -> ArgumentParser:
    command = ArgumentParser(
        prog="dcell-audit",
        usage="%(prog)s PATH... [OPTIONS]",
        description="Tell which training runs optimised the wrong loss: DCell, PEAL's Group DRO, "
        "and any PyTorch model whose console shows a broadcast.",
        epilog="Exit status: 1 if a run is affected, contradicts itself or breaks the policy. "
        "Otherwise 3 if one is inconclusive or unreadable, or if nothing was audited. "
        "Otherwise 0. A wrong call gives 2.",
        allow_abbrev=False,
    )
    _add_inputs_and_outputs(command)
    _add_policy(command)
    _add_execution(command)
    return command


def _add_inputs_and_outputs(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="A run, a log file, a folder to search, or wandb://ENTITY/PROJECT[/RUN].",
    )
    add(
        "--data",
        action="append",
        metavar="SAMPLES",
        help="A table of samples or a dataset folder, to test checkpoints on. Repeatable.",
    )
    add(
        "--checkpoints",
        action="append",
        metavar="DIR",
        help="Also look for checkpoints here. Repeatable.",
    )
    add(
        "--since",
        metavar="DATE",
        help="Leave out runs that ended before this: YYYY-MM-DD, or a number of days such as 7d.",
    )
    add(
        "--format",
        choices=["text", "json", "markdown", "junit"],
        default="text",
        help="What to print (default: text).",
    )
    add(
        "--report",
        type=_path,
        metavar="DIR",
        help="Write the HTML, Markdown, JSON and Parquet report here.",
    )
    add("-v", "--verbose", action="store_true", help="Log what was found, tried and passed over.")
    add("--version", action="version", version=f"%(prog)s {__version__}")


def _add_policy(command: ArgumentParser) -> None:
    add = command.add_argument_group("policy (options override the file)").add_argument
    add(
        "--policy",
        type=_path,
        metavar="FILE",
        help="The policy file (default: the nearest pyproject.toml with [tool.dcell-audit]).",
    )
    add("--no-policy", action="store_true", help="Do not look for a policy file.")
    add(
        "--trust-config",
        action=BooleanOptionalAction,
        help="Let a run pass on a valid config that its logged values agree with.",
    )
    add(
        "--fixed-in", metavar="REV", help="Judge each run's commit by whether it contains this fix."
    )
    add("--repo", metavar="DIR", help="The git repository of that fix (default: this folder).")
    add("--regime", choices=["sum", "mean"], help="The objective that DCell runs must use.")
    add("--alpha", type=float, metavar="X", help="The alpha that DCell runs must use.")
    add(
        "--require-recomputed",
        action=BooleanOptionalAction,
        help="Let a run pass only on its checkpoints or captures.",
    )
    add(
        "--require-recent",
        type=float,
        metavar="DAYS",
        help="Fail unless some run logged within so many days.",
    )
    add(
        "--accept",
        action="append",
        metavar="RUN:RULE:REASON",
        help="Accept one finding for this audit. Repeatable.",
    )
    add(
        "--accept-current",
        metavar="REASON",
        help="Add all of today's findings to the policy file as accepted.",
    )


def _add_execution(command: ArgumentParser) -> None:
    add = command.add_argument_group("where the work is done").add_argument
    add("--device", default="cpu", metavar="NAME", help="Where to replay: cpu (default) or cuda.")
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="Number of processes (default: by the size of the work).",
    )
    add("--scheduler", metavar="ADDRESS", help="Audit on this Dask cluster.")
