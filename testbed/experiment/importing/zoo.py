"""GraphML and GML as the Internet Topology Zoo publishes them. Each place becomes a router."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from math import asin, cos, radians, sin, sqrt
from pathlib import Path
from typing import Any

import networkx as nx

from testbed.errors import BadInput
from testbed.experiment.importing import Imported, best_connected
from testbed.experiment.importing.link_labels import labelled_rate
from testbed.experiment.topology import RESERVED_NAMES
from testbed.experiment.units import DURATION, RATE
from testbed.words import count, listed

MAX_BYTES = 5_000_000
DEFAULT_RATE = 1e9  # bit/s, for a link with no speed
DEFAULT_DELAY = 0.005  # for a link with an end that has no coordinates
_EARTH_RADIUS, _LIGHT_IN_FIBRE = 6371, 200_000  # km, and km/s
_LINK_LABELS = "LinkLabel", "LinkType", "label"
_MALFORMED = nx.NetworkXError, SyntaxError, ValueError, LookupError, TypeError, AttributeError


def read_zoo(file: Path, written: Mapping[str, Any], unmarked: bool) -> Imported:
    """`written` holds the keys beside `file`, which may put the server and nodes at routers.

    With `unmarked`, the file is read as it was for sweeps that were stored without a `dilation`.
    """
    if file.stat().st_size > MAX_BYTES:
        raise BadInput(f"{file}: larger than {MAX_BYTES // 10**6} MB. Use a part of the network.")
    kind = "GML" if file.suffix.lower() == ".gml" else "GraphML"
    try:
        graph = _read_gml(file) if kind == "GML" else nx.read_graphml(file)
        if not graph:
            raise BadInput(f"{file}: its graph has no nodes. Give another file.")
        if unmarked:
            _unmark(graph)
        return _topology(graph, written)
    except UnicodeDecodeError:
        raise BadInput(f"{file}: not UTF-8 text. Save it as UTF-8.") from None
    except (*_MALFORMED, OverflowError, RecursionError, OSError) as error:
        raise BadInput(f"{file}: not {kind}: {error}. Correct it, or fetch it again.") from None


def _read_gml(file: Path) -> "nx.Graph[Any]":
    # The Zoo's files have parallel links without saying so, which NetworkX refuses.
    text = file.read_text(encoding="utf-8-sig")
    text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", text, count=1)
    graph: nx.Graph[Any] = nx.parse_gml(text, label="id")
    return graph


def _unmark(graph: "nx.Graph[Any]") -> None:
    for place in graph.nodes.values():
        place.update(Internal=1, hyperedge=0)
    for *_, link in graph.edges(data=True):
        link.update(dict.fromkeys(_LINK_LABELS, ""))


def _topology(graph: "nx.Graph[Any]", written: Mapping[str, Any]) -> Imported:
    names, warnings = _names(graph.nodes), []
    part = _connected_part(graph, names, _routers_named(written))
    if strays := [name for key, name in names.items() if key not in part]:
        warnings.append(f"left out, since no path leads there: {listed(strays)}.")
    names = {key: name for key, name in names.items() if key in part}

    rates, delays, unrated, unplaced = Counter[tuple[str, ...]](), {}, 0, 0
    for near, far, link in graph.edges(data=True):
        if near != far and near in part:
            ends = tuple(sorted([names[near], names[far]]))
            rate, delay = _rate(link), _delay(graph.nodes[near], graph.nodes[far])
            way = (names[near], names[far]) if graph.is_directed() else ends
            rates[way] += round(rate or DEFAULT_RATE)  # parallel links act as one
            delays[ends] = DEFAULT_DELAY if delay is None else delay
            unrated, unplaced = unrated + (not rate), unplaced + (delay is None)
    for links, lack, guess in (
        (unrated, "no rate is given", RATE.format(DEFAULT_RATE)),
        (unplaced, "an end has no coordinates", f"a delay of {DURATION.format(DEFAULT_DELAY)}"),
    ):
        if links:
            warnings.append(f"{guess} is assumed for {count(links, 'link')}, where {lack}.")

    sites = [name for key, name in names.items() if _is_site(graph.nodes[key])]
    others = [name for key, name in names.items() if not _is_site(graph.nodes[key])]
    if others and "nodes" not in written:
        warnings.append(f"junctions and external networks get no node: {listed(others)}.")
    return {
        "server": {"at": best_connected(sites or others, delays)},
        "nodes": [{"name": name, "at": name} for name in sites],
        "links": [_trunk(ends, rates, delay) for ends, delay in delays.items()],
    }, warnings


def _trunk(ends: tuple[str, ...], rates: Counter[tuple[str, ...]], delay: float) -> dict[str, Any]:
    """A link that is given in one direction has that rate in both."""
    rate, back = rates[ends] or rates[ends[::-1]], rates[ends[::-1]]
    trunk = {"between": [*ends], "rate": RATE.format(rate), "delay": DURATION.format(delay)}
    return trunk | ({"rate_back": RATE.format(back)} if back not in (0, rate) else {})


def _names(places: Mapping[Any, Mapping[str, Any]]) -> dict[Any, str]:
    """Labels, with the id added to one that is not unique."""
    labels = {key: _tidy(place.get("label", "")) or str(key) for key, place in places.items()}
    uses = Counter([*labels.values(), *RESERVED_NAMES])
    return {key: f"{label} {key}" if uses[label] > 1 else label for key, label in labels.items()}


def _tidy(label: object) -> str:
    """With accents as a keyboard types them, so that `at` can name it."""
    return " ".join(unicodedata.normalize("NFC", str(label)).split())[:60].strip()


def _routers_named(written: Mapping[str, Any]) -> set[str]:
    groups = nodes if isinstance(nodes := written.get("nodes"), list) else []
    places = [written.get("server"), *groups]
    return {str(place["at"]) for place in places if isinstance(place, dict) and "at" in place}


def _connected_part(
    graph: "nx.Graph[Any]", names: Mapping[Any, str], wanted: Collection[str]
) -> set[Any]:
    """The one with most of the wanted routers, and of those the largest."""
    parts = nx.connected_components(graph.to_undirected(as_view=True))
    return max(parts, key=lambda part: (sum(names[key] in wanted for key in part), len(part)))


def _is_site(place: Mapping[str, Any]) -> bool:
    """The Zoo marks a point where cables merely meet as a `hyperedge`."""
    return bool(int(place.get("Internal", 1))) and not int(place.get("hyperedge", 0))


def _rate(link: Mapping[str, Any]) -> float:
    labels = (str(link.get(key, "")) for key in _LINK_LABELS)
    labelled = next(filter(None, map(labelled_rate, labels)), 0)
    stated = float(link.get("LinkSpeedRaw") or 0)
    # For a label such as 10GEx4, the Zoo states the speed of one cable.
    return labelled if labelled and (not stated or labelled % stated == 0) else stated


def _delay(*ends: Mapping[str, Any]) -> float | None:
    """Along the great circle, to the microsecond."""
    if not all("Latitude" in end and "Longitude" in end for end in ends):
        return None
    north, east = ([radians(float(end[key])) for end in ends] for key in ("Latitude", "Longitude"))
    across = cos(north[0]) * cos(north[1]) * sin((east[1] - east[0]) / 2) ** 2
    angle = 2 * asin(sqrt(sin((north[1] - north[0]) / 2) ** 2 + across))
    return round(angle * _EARTH_RADIUS / _LIGHT_IN_FIBRE, 6)
