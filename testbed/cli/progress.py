"""A run's live progress."""

from testbed.cli.status_line import StatusLine
from testbed.experiment import Experiment
from testbed.results.tally import Tally
from testbed.running import Observer
from testbed.words import size


class Progress(StatusLine, Observer):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._nodes = len(experiment.topology.clients)

    def progress(self, tally: Tally) -> None:
        self.show(self._line(tally))

    def _line(self, tally: Tally) -> str:
        if tally.began is None:
            return f"Starting the server and {self._nodes} nodes…"
        jobs = tally.jobs.values()
        stages = [
            f"{stage}s {sum(job.validated[stage] for job in jobs)}"
            f"/{sum(job.units[stage] for job in jobs)}"
            for stage in ("map", "reduce")
            if any(job.units[stage] for job in jobs)
        ]
        traffic = f"from server {size(tally.bytes['server'])}, peers {size(tally.bytes['peer'])}"
        return f"{tally.time - tally.began:6.1f} s  {', '.join(stages)}; {traffic}"
