"""What the processes of one training job must settle among themselves."""

from typing import Any, TypeVar

from torch import distributed

Value = TypeVar("Value")


class Ranks:
    def __init__(self, rank: int | None, world_size: int | None) -> None:
        running = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if rank is None and running else rank or 0
        self.world_size = world_size or (distributed.get_world_size() if running else 1)
        self.connected = running and self.world_size == distributed.get_world_size() > 1

    def gather(self, own: Value) -> list[Value]:
        """Every rank's value. It waits for them all."""
        if not self.connected:
            return [own]
        values = [own] * self.world_size
        distributed.all_gather_object(values, own)
        return values

    def first_proposal(self, topic: str, own: int) -> int:
        """The number of whichever rank asked first. It waits for nobody."""
        if not self.connected:
            return own
        group: Any = distributed.group.WORLD
        store = group.get_group_store()
        times_asked = store.add(f"dcell-audit/{topic}/rank-{self.rank}", 1)
        return int(store.compare_set(f"dcell-audit/{topic}/{times_asked}", "", str(own)))
