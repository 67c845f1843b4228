"""The topology, as a tree that grows from the server to the groups of nodes."""

from collections import defaultdict
from typing import NamedTuple

import networkx as nx
from matplotlib.axes import Axes

from testbed.experiment.topology import SERVER, Access, NodeGroup, Topology
from testbed.experiment.units import DURATION, RATE, SHARE
from testbed.report.page import BLUE, GREY, INK, Chart, new_figure
from testbed.report.words import count, short

_MOST_BOXES = 12  # of groups: the smallest of the rest share one
_MOST_LABELS = 14  # of routers, and of the links between them
_SERVER_X, _FIRST_X, _LAST_X, _GROUP_X = 0.0, 0.27, 0.56, 0.64


class _Box(NamedTuple):
    router: str
    text: str


def network(topology: Topology) -> Chart:
    graph, root, routers = _routers(topology)
    tree, boxes = nx.bfs_tree(graph, root), defaultdict(list)
    for box in _boxes(topology, routers):
        boxes[box.router].append(box)
    depths = nx.shortest_path_length(tree, root)
    deepest = max(depths.values())
    rows: list[_Box | None] = []
    places: dict[str, tuple[float, float]] = {}
    # Each box and each bare end of a branch has a row, so that no line of the tree crosses another.
    for router in nx.dfs_postorder_nodes(tree, root):
        below = [places[child][1] for child in tree[router]]
        for leaf in boxes[router] if boxes[router] or below else [None]:
            below.append(len(rows))
            rows.append(leaf)
        share = depths[router] / deepest if deepest else 0.55
        places[router] = _FIRST_X + (_LAST_X - _FIRST_X) * share, (min(below) + max(below)) / 2

    figure = new_figure(min(9, 0.25 + 0.5 * max(len(rows), 1.5)))
    axes = figure.add_axes((0.01, 0, 0.99, 1), xlim=(0, 1), ylim=(len(rows) - 0.3, -0.7))
    axes.set_axis_off()
    figure.set_layout_engine("none")
    for row, leaf in enumerate(rows):
        if leaf:
            x, y = places[leaf.router]
            axes.plot([x, x + 0.04, _GROUP_X], [y, row, row], color=GREY)
            _label(axes, _GROUP_X, row, leaf.text, "#e3f1fa")
    x, y = places[root]
    axes.plot([_SERVER_X + 0.01, x], [y, y], color=GREY)
    _label(axes, _SERVER_X, y, "\n".join([SERVER, *_access(topology.server)]), "#fdeec8")
    for near, far in graph.edges:
        (x1, y1), (x2, y2) = places[near], places[far]
        bend = 0 if tree.has_edge(near, far) or tree.has_edge(far, near) else 0.25
        look = {"arrowstyle": "-", "color": BLUE, "connectionstyle": f"arc3,rad={bend}"}
        axes.annotate("", (x2, y2), (x1, y1), arrowprops=look, zorder=1)
    for router, (x, y) in places.items():
        if len(places) <= _MOST_LABELS:
            _label(axes, x, y, short(router, 14), "white", "center")
        else:
            axes.plot(x, y, "o", color=BLUE, markersize=4)
    caption = "Up is what each node can send, and down what it can receive. Delays are one way."
    return Chart("topology", "Topology", caption, figure)


def _routers(topology: Topology) -> "tuple[nx.Graph[str], str, list[str]]":
    """The routers' graph, the server's router, and each group's."""
    return nx.empty_graph(["core"]), "core", ["core"] * len(topology.nodes)


def _boxes(topology: Topology, routers: list[str]) -> list[_Box]:
    groups = [
        (g, router) for g, router in zip(topology.nodes, routers, strict=True) if g.count != 0
    ]
    shown = len(groups) if len(groups) <= _MOST_BOXES else _MOST_BOXES - 1
    largest = set(sorted(range(len(groups)), key=lambda n: -(groups[n][0].count or 1))[:shown])
    boxes = [_Box(router, _group(g)) for n, (g, router) in enumerate(groups) if n in largest]
    rest: defaultdict[str, list[NodeGroup]] = defaultdict(list)
    for group, router in (each for n, each in enumerate(groups) if n not in largest):
        rest[router].append(group)
    for router, others in rest.items():
        nodes = count(sum(group.count or 1 for group in others), "node")
        boxes.append(_Box(router, f"{nodes} in {count(len(others), 'other group')}"))
    return boxes


def _group(group: NodeGroup) -> str:
    facts = [count(group.count, "node")] if group.count else []
    facts += [count(group.cores, "core")] * (group.cores > 1)
    facts += [f"speed {group.speed:g}"] * (group.speed != 1)
    facts += [f"{group.client} client"] * (group.client != "boinc-mr")
    title = ": ".join(filter(None, [short(group.name), ", ".join(facts)]))
    return f"{title}\n{', '.join(_access(group))}"


def _access(link: Access) -> list[str]:
    rates = [f"{RATE.format(r)} {way}" for way, r in (("up", link.up), ("down", link.down)) if r]
    facts = rates or ["no rate limit"]
    facts += [DURATION.format(link.delay)] * bool(link.delay)
    return facts + [f"{SHARE.format(link.loss)} loss"] * bool(link.loss)


def _label(axes: Axes, x: float, y: float, text: str, fill: str, align: str = "left") -> None:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": GREY, "linewidth": 0.6}
    axes.text(x, y, text, ha=align, va="center", color=INK, bbox=frame, fontsize=8)
