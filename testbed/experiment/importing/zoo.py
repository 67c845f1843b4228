"""GraphML as the Internet Topology Zoo publishes it. Each place becomes a router with one node."""

from collections import Counter
from collections.abc import Mapping
from math import asin, cos, radians, sin, sqrt
from pathlib import Path
from typing import Any

import networkx as nx

from testbed.errors import BadInput
from testbed.experiment.importing import best_connected
from testbed.experiment.topology import RESERVED_NAMES
from testbed.experiment.units import DURATION, RATE

MAX_BYTES = 5_000_000
DEFAULT_RATE = 1e9  # bit/s, for a link with no speed
DEFAULT_DELAY = 0.005  # for a link with an end that has no coordinates
_EARTH_RADIUS, _LIGHT_IN_FIBRE = 6371, 200_000  # km, and km/s


def read_zoo(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise BadInput(f"{file}: larger than {MAX_BYTES // 10**6} MB. Use a part of the network.")
    try:
        graph = nx.read_graphml(file)
        names, rates, delays = _names(graph.nodes), Counter[tuple[str, ...]](), {}
        for near, far, link in graph.edges(data=True):
            if near != far:
                ends = tuple(sorted([names[near], names[far]]))
                # Parallel links act as one.
                rates[ends] += round(float(link.get("LinkSpeedRaw") or DEFAULT_RATE))
                delays[ends] = _delay(graph.nodes[near], graph.nodes[far])
    except (nx.NetworkXError, SyntaxError, ValueError, KeyError, OSError) as error:
        raise BadInput(f"{file}: not GraphML: {error}. Correct it, or fetch it again.") from None
    if not names:
        raise BadInput(f"{file}: its graph has no nodes. Give another file.")
    if (parts := nx.number_connected_components(graph.to_undirected())) > 1:
        raise BadInput(f"{file}: the network is disconnected, in {parts} parts. Keep one of them.")
    return {
        "server": {"at": best_connected(names.values(), rates)},
        "nodes": [{"name": name, "at": name} for name in names.values()],
        "links": [
            {"between": [*ends], "rate": RATE.format(rate), "delay": DURATION.format(delays[ends])}
            for ends, rate in rates.items()
        ],
    }


def _names(places: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Labels, with the id added to one that is not unique."""
    labels = {
        key: " ".join(str(place.get("label", "")).split())[:60].strip() or key
        for key, place in places.items()
    }
    uses = Counter([*labels.values(), *RESERVED_NAMES])
    return {key: f"{label} {key}" if uses[label] > 1 else label for key, label in labels.items()}


def _delay(*ends: Mapping[str, Any]) -> float:
    """Along the great circle, to the microsecond."""
    if not all("Latitude" in end and "Longitude" in end for end in ends):
        return DEFAULT_DELAY
    north, east = ([radians(float(end[key])) for end in ends] for key in ("Latitude", "Longitude"))
    across = cos(north[0]) * cos(north[1]) * sin((east[1] - east[0]) / 2) ** 2
    angle = 2 * asin(sqrt(sin((north[1] - north[0]) / 2) ** 2 + across))
    return round(angle * _EARTH_RADIUS / _LIGHT_IN_FIBRE, 6)
