"""What a part's consoles say about a broadcast."""

from collections.abc import Iterable, Sequence

from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.weighing import Regimes
from dcell_audit.runs.console import Console
from dcell_audit.runs.model import Part

SOURCE, OF_ANOTHER_RUN = "console", "console shared with another run"


def warning_evidence(part: Part, number: int, regimes: Regimes) -> Evidence | None:
    """torch's own warning, on any rank."""
    warned = [console for console in part.consoles if console.broadcast and not console.of_others]
    if not warned:
        return None
    console = min(warned, key=lambda own: own.path.suffix == ".wandb")  # text is easier to open
    reason, file = describe_warning(console), str(console.path)
    return Evidence(SOURCE, Strength.PROVEN, regimes.faulty, part.steps, reason, number, file)


def shared_warnings(part: Part, number: int, regimes: Regimes) -> list[Evidence]:
    """Warnings that may be another run's. They accuse the file, and say nothing of this run."""
    return [
        Evidence(
            OF_ANOTHER_RUN,
            Strength.OBSERVED,
            regimes.all,
            part.steps,
            f"{describe_warning(console)} It may be that of other training in the same job.",
            number,
            str(console.path),
        )
        for console in part.consoles
        if console.broadcast and console.of_others
    ]


def describe_warning(console: Console) -> str:
    assert console.broadcast
    found = console.broadcast
    where = f"Line {found.line:,} of" if found.line else "The console in"
    target, given = (f"torch.Size({list(shape)})" for shape in (found.target, found.input))
    return (
        f"{where} {console.path.name} has torch's warning that {found.loss or 'a loss'} "
        f'broadcast: "Using a target size ({target}) that is different to the input size '
        f'({given})."'
    )


def silence_evidence(part: Part, number: int, regimes: Regimes) -> Evidence | None:
    """No warning, where one would have been shown. Says nothing, and why, where it might not."""
    if not part.consoles or any(c.broadcast and not c.of_others for c in part.consoles):
        return None
    own = [console for console in part.consoles if not console.shared]
    witness = next((c for c in own if c.other_warning and c.covers_start), None)
    doubt = _unexplained_warning(part) or _why_silence_proves_nothing(own, witness, part)
    if witness and not doubt:
        allows = regimes.valid
        reason = (
            f"The console in {witness.path.name} covers training and has no warning of a "
            f'broadcast, though it shows other warnings, such as "{witness.other_warning}".'
        )
    else:
        allows, reason = regimes.all, f"The console has no warning of a broadcast, but {doubt}."
    file = str((witness or part.consoles[0]).path)
    return Evidence(SOURCE, Strength.OBSERVED, allows, part.steps, reason, number, file)


def _unexplained_warning(part: Part) -> str | None:
    for console in part.consoles:
        if console.garbled:
            return (
                f"{console.path.name} has a warning about a target's size that is cut off or "
                "mixed with other output, so its shapes cannot be read"
            )
        if console.unclaimed:
            return f"{console.path.name} of the same job has one, and no other run explains it"
    return None


def _why_silence_proves_nothing(
    own: Sequence[Console], witness: Console | None, part: Part
) -> str | None:
    if not own:
        return "it may be that of another part of this run, or of another run"
    if not any(console.covers_start for console in own):
        return "it lacks the start of training, where the warning would stand"
    if not any(console.covers_training for console in own):
        return "nothing in it shows that it went on into training"
    if _ends_earlier(own, part):
        return "it ends at an earlier epoch than the log, so it may be of another attempt"
    if _logs_more_than(own, part):
        return "it begins where training was resumed, and the log holds earlier steps too"
    return None if witness else "it shows no other UserWarning, so warnings may have been off"


def _ends_earlier(consoles: Sequence[Console], part: Part) -> bool:
    shown = [console.last_epoch for console in consoles if console.last_epoch is not None]
    epochs = part.history.series.get("epoch")
    if not shown or epochs is None or any(console.inline for console in consoles):
        return False
    return bool(max(shown) < epochs.value.max())


def _logs_more_than(consoles: Iterable[Console], part: Part) -> bool:
    """W&B's servers keep only the last console of a resumed run, but all of its history."""
    epochs = part.history.series.get("epoch")
    from_first_epoch = epochs is None or epochs.value[0] == 0
    return from_first_epoch and any(console.resumed for console in consoles)
