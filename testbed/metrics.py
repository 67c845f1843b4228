"""The Prometheus exporter: a live view of the run's record. See docs/metrics.md."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from testbed import power
from testbed.boinc.workunit import State
from testbed.errors import BadInput
from testbed.results.live import LiveRun

_STATES = ("unsent", *State)


class Exporter(Collector):
    """Answers with no metrics until it is given a run."""

    def __init__(self) -> None:
        self.url = ""
        self.run: LiveRun | None = None
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        if (run := self.run) is None:
            return []
        with self._lock:  # each scrape has a thread of its own
            run.read_events()
            run.read_samples()
            return [*_nodes(run), *_power(run), *_work(run)]


@contextmanager
def exporting(port: int) -> Iterator[Exporter]:
    """Serve `/metrics` on loopback. Port 0 takes any that is free."""
    registry, exporter = CollectorRegistry(), Exporter()
    registry.register(exporter)
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise BadInput(f"port {port}: {error.strerror}. Give another --metrics-port.") from None
    exporter.url = f"http://127.0.0.1:{server.server_port}/metrics"
    try:
        yield exporter
    finally:
        server.shutdown()
        server.server_close()


def _family(name: str, help: str, labels: str, values: Mapping[Any, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"testbed_{name}", help, labels=labels.split())
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _nodes(run: LiveRun) -> Iterator[Metric]:
    samples = run.latest()
    yield _family(
        "node_cpu_seconds_total",
        "Real CPU time used by the node's tasks.",
        "node",
        {(each.node,): each.cpu_seconds for each in samples},
    )
    yield _family(
        "link_bytes_total",
        "Bytes on the node's link, headers included: up is sent, down is received.",
        "node direction",
        {(each.node, "up"): each.sent_bytes for each in samples}
        | {(each.node, "down"): each.received_bytes for each in samples},
    )


def _power(run: LiveRun) -> Iterator[Metric]:
    currents, model = run.currents(), run.experiment.power
    yield _family(
        "node_current_amperes",
        "Modelled current over the meter's last window.",
        "node",
        {(node,): amperes for node, amperes in currents.items()},
    )
    stacks = {
        (str(number),): np.array([currents[node] for node in nodes])
        for number, nodes in enumerate(run.experiment.stacks, start=1)
        if all(node in currents for node in nodes)
    }
    for name, help, loss in (
        ("stack_loss_watts", "Modelled loss of the series stack.", power.stack_loss),
        (
            "conventional_loss_watts",
            "Modelled loss of the same nodes unstacked.",
            power.conventional_loss,
        ),
    ):
        losses = {stack: float(loss(amperes, model)) for stack, amperes in stacks.items()}
        yield _family(name, help, "stack", losses)


def _work(run: LiveRun) -> Iterator[Metric]:
    tally = run.tally
    yield _family(
        "tasks",
        "Replicas, by stage and state.",
        "stage state",
        {(s, state): tally.tasks[s, state] for s in ("map", "reduce") for state in _STATES},
    )
    yield _family(
        "downloaded_bytes_total",
        "Files that clients have fetched, by where they came from.",
        "source",
        {(source,): tally.bytes[source] for source in ("server", "peer", "local")},
    )
    yield _family(
        "uploaded_bytes_total",
        "Files that clients have sent to the server.",
        "",
        {(): tally.bytes["upload"]},
    )
