"""The `wandb://` paths of one audit, as folders to read and as what a report says of them."""

from collections.abc import Iterable
from pathlib import Path

from dcell_audit.core.errors import InputError
from dcell_audit.remote.address import Address
from dcell_audit.remote.cache import file_name, project_folder
from dcell_audit.remote.fetching import fetch


class RemotePaths:
    def __init__(self, addresses: Iterable[Address]) -> None:
        self.folders: list[Path] = []
        self.failures: list[tuple[str, InputError]] = []  # each with the id of its run
        self.notes: list[str] = []
        self._addresses: dict[Path, Address] = {}
        for address in dict.fromkeys(addresses):
            self._add(address)

    def shown(self, path: str) -> str | None:
        """The address of a file in the cache, which is the same on every machine."""
        for folder in (Path(path), *Path(path).parents) if self._addresses else ():
            if address := self._addresses.get(folder):
                return "/".join([str(address), *Path(path).relative_to(folder).parts])
        return None

    def _add(self, address: Address) -> None:
        fetched = fetch(address)
        for run, folder in fetched.folders.items():
            self.folders.append(folder)
            self._addresses[folder] = Address(address.entity, address.project, run)
        for failure in fetched.failures:
            own = Address(address.entity, address.project, failure.run or address.run)
            place = project_folder(own) / file_name(own.run or "")
            self._addresses[place] = own
            self.failures.append((own.run or str(own), InputError(place, failure.cause)))
        if fetched.day:
            self.notes.append(f"{address} was fetched on {fetched.day}.")
