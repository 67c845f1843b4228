"""`/metrics`, on loopback."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.openmetrics.exposition import generate_latest as open_metrics
from prometheus_client.registry import Collector


class _Source(Collector):
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()


@contextmanager
def serving(port: int, families: Callable[[], Iterable[Metric]]) -> Iterator[int]:
    """Gives the port, since 0 takes any that is free."""
    registry = CollectorRegistry()
    registry.register(_Source(families))
    server, _ = start_http_server(port, "127.0.0.1", registry)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def as_text(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Source(lambda: families))


def as_open_metrics(families: list[Metric], moment: int) -> bytes:
    """One scrape, stamped, as a part of a longer file."""
    for family in families:
        family.samples = [sample._replace(timestamp=moment) for sample in family.samples]
    text: bytes = open_metrics(_Source(lambda: families))  # type: ignore[no-untyped-call]
    return text.removesuffix(b"# EOF\n")
