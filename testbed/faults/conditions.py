"""What the faults in force amount to, as data. Overlapping faults combine here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from testbed.experiment import faults
from testbed.experiment.links import Link
from testbed.experiment.topology import Node


class Conduct(NamedTuple):
    lie: str | None = None  # what it adds to its outputs; colluders add the same
    garbles: bool = False  # it serves wrong bytes to peers


class Condition(NamedTuple):
    node: Node  # with its present links and speed
    alive: bool = True
    paused: bool = False
    conduct: Conduct = Conduct()


class Cut(NamedTuple):
    """No packet gets from these senders to these receivers."""

    senders: frozenset[str]
    receivers: frozenset[str]


def condition(node: Node, in_force: Iterable[faults.Fault]) -> Condition:
    """A churning node's fault is in force only while the node is down."""
    alive, paused, conduct = True, False, Conduct()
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
                conduct = conduct._replace(
                    lie="a shared lie" if fault.collude else f"{node.name}'s lie"
                )
            case faults.CorruptPeer():
                conduct = conduct._replace(garbles=True)
    return Condition(node, alive, paused and alive, conduct)


def cuts(sides: list[frozenset[str]], one_way: bool) -> list[Cut]:
    senders = sides[:1] if one_way else sides
    return [Cut(side, frozenset().union(*sides) - side) for side in senders]


def _changed(link: Link, rate: float | None, fault: faults.LinkChange) -> Link:
    new = {"rate": rate, "delay": fault.delay, "jitter": fault.jitter, "loss": fault.loss}
    link = replace(link, **{key: value for key, value in new.items() if value is not None})
    return replace(link, jitter=min(link.jitter, link.delay))
