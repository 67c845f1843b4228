"""Other tools' topology files, as what our own would hold. See docs/topologies.md."""

from collections import Counter
from collections.abc import Iterable


def best_connected(routers: Iterable[str], links: Iterable[Iterable[str]]) -> str:
    """Where a server is added: the router with the most links, and of those the first."""
    degrees = Counter(router for ends in links for router in ends)
    return max(routers, key=degrees.__getitem__)
