"""What the faults in force amount to, as data. Overlapping faults combine here."""

from collections.abc import Iterable
from dataclasses import replace

from testbed.clusters import Behaviour, Condition, Cut
from testbed.experiment import faults
from testbed.experiment.links import Link
from testbed.experiment.topology import Node


def condition(node: Node, in_force: Iterable[faults.Fault]) -> Condition:
    """`churn` is in force only while the node is offline."""
    alive, paused, behaviour = True, False, Behaviour()
    for fault in in_force:
        match fault:
            case faults.Kill() | faults.Churn():
                alive = False
            case faults.Pause():
                paused = True
            case faults.Slow():
                node = replace(node, speed=node.speed / fault.factor)
            case faults.LinkChange():
                up, down = (
                    _changed(node.up, fault.up, fault),
                    _changed(node.down, fault.down, fault),
                )
                node = replace(node, up=up, down=down)
            case faults.Corrupt():
                behaviour = behaviour._replace(
                    lie="a shared lie" if fault.collude else f"{node.name}'s lie",
                    lie_probability=fault.probability,
                )
            case faults.CorruptPeer():
                behaviour = behaviour._replace(garbles=True)
    return Condition(node, alive, paused and alive, behaviour)


def cuts(sides: list[frozenset[str]], one_way: bool) -> list[Cut]:
    senders = sides[:1] if one_way else sides
    return [Cut(side, frozenset().union(*sides) - side) for side in senders]


def _changed(link: Link, rate: float | None, fault: faults.LinkChange) -> Link:
    new = {"rate": rate, "delay": fault.delay, "jitter": fault.jitter, "loss": fault.loss}
    link = replace(link, **{key: value for key, value in new.items() if value is not None})
    return replace(link, jitter=min(link.jitter, link.delay))
