"""What each node's results have earned it: trust, and a daily quota. See docs/trust.md."""

from dataclasses import astuple, dataclass

from testbed.boinc.server.store import Store
from testbed.boinc.server.workunit import Replica, State
from testbed.experiment import Experiment
from testbed.experiment.boinc import VALID_RESULTS_FOR_TRUST

_DAY_SECONDS = 86400


@dataclass
class Standing:
    quota: int
    consecutive_valid: int = 0  # replicated results
    latest_was_bad: bool = False
    day: int = 0
    sent_that_day: int = 0


class Trust:
    def __init__(self, experiment: Experiment, store: Store) -> None:
        self._is_adaptive = experiment.boinc.replication == "adaptive"
        self._full_quota = experiment.boinc.quota  # with none, nothing is kept
        self._random, self._store = experiment.random, store
        self._standings = {node: Standing(*values) for node, values in store.standings()}

    def trusts(self, replica: Replica) -> bool:
        """BOINC's rule: the longer a node's record, the more seldom it is checked."""
        standing = self._standings.get(replica.node) if self._is_adaptive else None
        if standing is None or standing.consecutive_valid < VALID_RESULTS_FOR_TRUST:
            return False
        return self._random("trust", replica.name).random() >= 1 / standing.consecutive_valid

    def allowance(self, node: str, now: float) -> int | None:
        """How many more tasks it may have today, if it is held to its quota."""
        if (standing := self._standings.get(node)) is None or not standing.latest_was_bad:
            return None
        sent = standing.sent_that_day if standing.day == now // _DAY_SECONDS else 0
        return max(0, standing.quota - sent)

    def update(self, replica: Replica) -> None:
        """After each change of its state."""
        if not self._full_quota:
            return
        standing = self._standings.setdefault(replica.node, Standing(self._full_quota))
        if replica.state is State.SENT:
            if standing.day != (today := int(replica.sent // _DAY_SECONDS)):
                standing.day, standing.sent_that_day = today, 0
            standing.sent_that_day += 1
        elif replica.state is State.VALID:
            standing.consecutive_valid += replica.unit.is_replicated
            standing.quota = min(self._full_quota, 2 * standing.quota)
            standing.latest_was_bad = False
        elif replica.state in (State.INVALID, State.FAILED):
            if replica.state is State.INVALID:
                standing.consecutive_valid = 0
            standing.quota, standing.latest_was_bad = max(1, standing.quota // 2), True
        self._store.save_standing(replica.node, astuple(standing))


def next_day(now: float) -> float:
    return (now // _DAY_SECONDS + 1) * _DAY_SECONDS
