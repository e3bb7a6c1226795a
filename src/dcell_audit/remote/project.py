"""Which runs a project on the server holds."""

from datetime import timedelta
from typing import Any

from dcell_audit.remote.address import Address
from dcell_audit.remote.run_facts import ServerRun, created
from dcell_audit.runs.ranks import GROUP, SAME_LAUNCH_SECONDS

# Must outlast the client's retries. After its own 19 s it would blame a busy service instead.
_TIMEOUT_SECONDS = 600
_SAME_UPLOAD = timedelta(days=1)  # the ranks of an offline job are synced one after another
_SAME_LAUNCH = timedelta(seconds=SAME_LAUNCH_SECONDS)


class Project:
    def __init__(self, address: Address) -> None:
        import wandb

        self.address = address
        self._api = wandb.Api({"entity": address.entity}, timeout=_TIMEOUT_SECONDS)
        self.api_key = self._api.api_key

    def runs(self, **filters: Any) -> list[ServerRun]:
        """All the runs, or an error. The client ends a listing in silence at an empty page."""
        for _ in range(2):  # a run deleted meanwhile shifts the later pages
            pages = self._pages(filters, per_page=50)
            expected = len(pages)
            runs = {run.id: run for run in pages}
            if len(runs) >= expected:
                return list(runs.values())
        raise ValueError(f"the server listed only {len(runs):,} of its {expected:,} runs")

    def job_of(self, run_id: str) -> list[ServerRun]:
        """The run, and the other ranks of its job, whose consoles and captures count too."""
        found = [run for run in self.runs(name=run_id) if run.id == run_id]
        if not found:
            return []
        run = found[0]
        # Only one rank logs losses, so a second run that does is another job.
        return found + [
            other
            for other in self._launched_with(run)
            if other.id != run_id and not (_logs_loss(run) and _logs_loss(other))
        ]

    def _launched_with(self, run: ServerRun) -> list[ServerRun]:
        # Without SLURM each of torchcell's ranks makes up a group, and only its hash is shared.
        if (match := GROUP.fullmatch(run.group or "")) and not match[1]:
            alike = self.runs(group={"$regex": f"_{match[2]}$"})
            return [other for other in alike if abs(created(other) - created(run)) < _SAME_UPLOAD]
        if not run.group:
            namesakes = self.runs(displayName=run.name) if run.name else []
            return [other for other in namesakes if not other.group]
        # Some scripts give each rank a name of its own.
        return [
            other
            for other in self.runs(group=run.group)
            if other.name == run.name
            or (other.config == run.config and abs(created(other) - created(run)) < _SAME_LAUNCH)
        ]

    def answers(self) -> bool:
        try:
            len(self._pages({}, per_page=1))
        except Exception:
            return False
        return True

    def _pages(self, filters: dict[str, Any], per_page: int) -> Any:
        self._api.flush()  # or it answers from its memory
        path = f"{self.address.entity}/{self.address.project}"
        return self._api.runs(path, filters, per_page=per_page, lazy=False)


def _logs_loss(run: ServerRun) -> bool:
    return any("loss" in key.lower() for key in (run.history_keys or {}).get("keys") or ())
