"""Which runs a project on the server holds."""

from typing import Any

from dcell_audit.remote.address import Address

ServerRun = Any  # wandb.apis.public.Run, most of whose attributes are looked up as they are used

# Must outlast the client's retries. After its own 19 s it would blame a busy service instead.
_TIMEOUT_SECONDS = 600


class Project:
    def __init__(self, address: Address) -> None:
        import wandb

        self.address = address
        self._api = wandb.Api({"entity": address.entity}, timeout=_TIMEOUT_SECONDS)
        self.api_key = self._api.api_key

    def runs(self, **filters: str) -> list[ServerRun]:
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
        if not found or not found[0].name:
            return found
        run = found[0]
        namesakes = self.runs(displayName=run.name, **({"group": run.group} if run.group else {}))
        # Only one rank logs losses, so a namesake that does so too is another job.
        return found + [
            other
            for other in namesakes
            if other.id != run_id
            and (other.group or None) == (run.group or None)
            and not (_logs_loss(run) and _logs_loss(other))
        ]

    def answers(self) -> bool:
        try:
            len(self._pages({}, per_page=1))
        except Exception:
            return False
        return True

    def _pages(self, filters: dict[str, str], per_page: int) -> Any:
        self._api.flush()  # or it answers from its memory
        path = f"{self.address.entity}/{self.address.project}"
        return self._api.runs(path, filters, per_page=per_page, lazy=False)


def _logs_loss(run: ServerRun) -> bool:
    return any("loss" in key.lower() for key in (run.history_keys or {}).get("keys") or ())
