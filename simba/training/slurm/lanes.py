"""Divides an allocation among the streams."""

from collections.abc import Sequence

from simba.schema import Record


class Lane(Record):
    """Processes that train one stream after another."""

    streams: tuple[str, ...]
    nodes: tuple[str, ...]
    slots: tuple[int, ...]
    """Which of each node's GPUs it uses."""

    @property
    def ranks(self) -> int:
        return len(self.nodes) * len(self.slots)


def plan_lanes(streams: Sequence[str], nodes: Sequence[str], slots_per_node: int) -> list[Lane]:
    """Streams need no communication, so each gets a GPU before any gets a second.

    Lanes are of one size, because the job lasts as long as its slowest stream.
    """
    count = min(len(streams), len(nodes) * slots_per_node)
    width = max(1, len(nodes) // count)
    lanes_per_node = -(-count // len(nodes))
    share = slots_per_node // lanes_per_node
    lanes = []
    for lane in range(count):
        place, first_node = divmod(lane * width, len(nodes))
        lanes.append(
            Lane(
                streams=tuple(streams[lane::count]),
                nodes=tuple(nodes[first_node : first_node + width]),
                slots=tuple(range(place * share, (place + 1) * share)),
            )
        )
    return lanes
