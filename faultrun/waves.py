"""Dealing the faults into waves. Those of one wave overlap, and strike different things."""

from dataclasses import dataclass, field
from random import Random

from faultrun.faults import ON_A_LINK, ON_A_PROCESS, Record
from faultrun.sizes import NODES, Size


@dataclass
class Wave:
    faults: list[Record] = field(default_factory=list)

    def admits(self, fault: Record) -> bool:
        taken = {target for other in self.faults for target in _targets(other)}
        # Frozen nodes are thawed once they have been rescued, which takes a node that runs.
        frozen = sum(each.kind == "freeze" for each in [*self.faults, fault])
        return not taken & _targets(fault) and frozen < NODES

    def __str__(self) -> str:
        return ", ".join(map(str, self.faults))


def deal(size: Size, random: Random) -> list[Wave]:
    waves = [Wave() for _ in range(size.waves)]
    for kind, count in size.faults.items():
        nodes = range(NODES) if kind in ON_A_PROCESS + ON_A_LINK else [None]
        for _ in range(count):
            places = [(wave, Record(kind, node)) for wave in waves for node in nodes]
            wave, fault = min(
                (place for place in places if place[0].admits(place[1])),
                key=lambda place: len(place[0].faults) + 3 * random.random(),
            )
            wave.faults.append(fault)
    return waves


def _targets(fault: Record) -> set[str]:
    if fault.kind == "rolling_restart":
        return {"fleet", *(f"process {node}" for node in range(NODES))}
    if fault.kind in ON_A_PROCESS:
        return {f"process {fault.node}"}
    if fault.kind in ON_A_LINK:
        return {f"link {fault.node}"}
    # New processes would hide that the old ones had not recovered from a spell.
    if fault.kind == "read_only_spell":
        return {"database", "fleet"}
    if fault.kind == "blocked_server":  # And a broken link leaves sessions that no node can end.
        return {"database", "fleet", *(f"link {node}" for node in range(NODES))}
    return {"database" if fault.kind in ("crash", "promotion") else fault.kind}
