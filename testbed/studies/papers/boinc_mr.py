"""The BOINC-MR paper's Figures 3 to 6, then `adaptive` and `peers-only` on the same work."""

from collections.abc import Iterator

from testbed.report.page import Chart
from testbed.studies.estimates import Estimate, change, mean, ratio
from testbed.studies.outcomes import Outcome, Table, shown
from testbed.studies.papers import boinc_mr_charts as draw
from testbed.studies.papers.paper import (
    LESS,
    MORE,
    NO_CHANGE,
    Case,
    Claim,
    Paper,
    Parameter,
    Results,
    about,
)

TURNAROUND, MAP, REDUCE = "turnaround_seconds", "stage_seconds.map", "stage_seconds.reduce"
UPLOAD, DOWNLOAD = "server_upload_bytes", "server_download_bytes"

# What the paper saw on PlanetLab: clients that poll, and a slow one that takes several tasks.
_PLANETLAB = (
    "cpu_scale=0.03",
    "topology.nodes=[{name: node, count: 49, up: 10Mbit/s, down: 10Mbit/s, delay: 40ms}, "
    "{name: slow, speed: 0.2, up: 2Mbit/s, down: 2Mbit/s, delay: 40ms}]",
    "boinc.buffer=2",
    "boinc.poll=60s",
)
# A fifth of the nodes and tasks, with a 40th of the data in each, in a 200th of the time. So a
# node's link is 5 times as fast, and the server's, shared by a fifth as many, is as it was.
_SMALL = (
    "cpu_scale=0.15",
    "timeout=3min",
    "topology.server.delay=0s",
    "topology.nodes.node={name: node, count: 9, up: 50Mbit/s, down: 50Mbit/s}",
    "topology.nodes.slow={name: slow, speed: 0.2, up: 10Mbit/s, down: 10Mbit/s}",
    "workload.maps=20",
    "workload.reduces=2",
    "workload.model={input: 5MB, map_output: 6.5MB, output: 50kB, map: 100ms, reduce: 600ms}",
    "boinc.poll=300ms",
)
_SMALL_TIME, _SMALL_DATA = 200, 200


def _links(group: str, rate: str) -> list[str]:
    return [f"topology.nodes.{group}.{way}={rate}" for way in ("up", "down")]


_PARAMETERS = (
    Parameter("Nodes", "50 or 25, and a server", "stated"),
    Parameter("Input", "1 GB in 100 maps", "stated"),
    Parameter("Replicas", "2, or 3 of a map; two must agree", "stated"),
    Parameter("Slow node", "one, 5 times slower", "stated", "Figure 6"),
    Parameter("Server's upload", "10 Mbit/s", "derived", "2 GB of input leave in 2,000 s"),
    Parameter("Map output", "1.3 GB", "derived", "The 2,600 MB between the uploads is two copies"),
    Parameter(
        "Server's download",
        "100 Mbit/s",
        "assumed",
        others={"10 Mbit/s": ["topology.server.down=10Mbit/s"]},
    ),
    Parameter(
        "Volunteers' links",
        "10 Mbit/s, 40 ms",
        "assumed",
        "The slow node has a fifth of the rate",
        {
            "2 Mbit/s": _links("node", "2Mbit/s") + _links("slow", "400kbit/s"),
            "50 Mbit/s": _links("node", "50Mbit/s") + _links("slow", "10Mbit/s"),
        },
    ),
    Parameter("Reduces", "10", "assumed", others={"25": ["workload.reduces=25"]}),
    Parameter(
        "Task times",
        "map 20 s, reduce 120 s",
        "assumed",
        "The job is modelled: real bytes, and no words",
        {"5 times as long": ["workload.model.map=100s", "workload.model.reduce=600s"]},
    ),
    Parameter("Programs", "of no size", "assumed", others={"6 MB": ["workload.app_size=6MB"]}),
    Parameter(
        "Final output", "10 MB", "assumed", others={"100 MB": ["workload.model.output=100MB"]}
    ),
    Parameter(
        "Tasks held in reserve",
        "2",
        "assumed",
        "The slow reducer takes several",
        {"0": ["boinc.buffer=0"], "5": ["boinc.buffer=5"]},
    ),
    Parameter(
        "Asking for work",
        "every 60 s, backing off",
        "assumed",
        "BOINC's clients poll",
        {"with no wait": ["boinc.poll=held"]},
    ),
    Parameter("Peer failures, hosting time", "3, 24 h", "assumed", "Never reached: nothing fails"),
)


class BoincMr(Paper):
    title = "BOINC-MR, reproduced"
    citation = "Costa, Veiga and Ferreira, “BOINC-MR: MapReduce in a Volunteer Environment”."
    scaling = (
        "Scaled down: 10 and 5 nodes stand for 50 and 25, with 20 maps, 2 reduces and 5 MB, in a "
        "200th of the time. Tasks for each node, the map output's share, and the time of computing "
        "against that of sending are as at full size. Links have no delay, and the slow node is "
        "one in 10. Seconds and megabytes are multiplied by 200. --full is the paper's size."
    )
    parameters = _PARAMETERS
    probes = "BOINC", "BOINC-MR"

    def cases(self) -> dict[str, Case]:
        nodes, server = (10 if self.small else 50), "boinc.transfers=server"
        changes = {
            "BOINC": [server],
            "BOINC-MR": [],
            "BOINC-MR, half the nodes": [f"topology.nodes.node.count={nodes // 2 - 1}"],
            "BOINC, 3 map replicas": [server, "boinc.replicas.map=3"],
            "BOINC-MR, 3 map replicas": ["boinc.replicas.map=3"],
            "BOINC-MR, no slow node": [
                f"topology.nodes.node.count={nodes}",
                "topology.nodes.slow.count=0",
            ],
            "adaptive": ["scheduler=adaptive"],
            "peers-only": ["boinc.transfers=peers-only"],
        }
        size = (*_PLANETLAB, *_SMALL) if self.small else _PLANETLAB
        return {name: Case("boinc-mr", [*size, *each]) for name, each in changes.items()}

    def claims(self, results: Results) -> Iterator[Claim]:
        plain, peers, half, plain_3, peers_3, even, *_ = results.values()

        def changed(new: Outcome, old: Outcome, figure: str) -> tuple[Estimate | None, str]:
            return change(new[figure], old[figure]), "%"

        def amount(outcome: Outcome, figure: str) -> tuple[Estimate | None, str]:
            return self._amount(outcome, figure), " MB" if figure == UPLOAD else " s"

        share = ratio(peers[TURNAROUND], plain[TURNAROUND])
        text = "Turnaround, BOINC-MR over BOINC"
        yield Claim("Fig. 3", text, "0.46 to 0.58", about(0.46, 0.58), share, why=_WHY_SHARE)
        for text, paper, band, new, old, figure, why in (
            ("Map stage, against BOINC", "much the same", NO_CHANGE, peers, plain, MAP, ""),
            ("Reduce stage, against BOINC", "shorter", LESS, peers, plain, REDUCE, ""),
            ("Reduce stage, 25 nodes against 50", "longer", MORE, half, peers, REDUCE, _WHY_NOISY),
        ):
            yield Claim("Fig. 3", text, paper, band, *changed(new, old, figure), why)
        share = ratio(peers[UPLOAD], plain[UPLOAD])
        yield Claim(
            "Fig. 4", "Server upload, BOINC-MR over BOINC", "0.5", about(0.5), share, why=_WHY_BYTES
        )
        for text, value, outcome, figure, why in (
            ("Server upload, BOINC", 5200, plain, UPLOAD, _WHY_BYTES),
            ("Server upload, BOINC-MR", 2600, peers, UPLOAD, _WHY_BYTES),
            ("Map stage, BOINC", 5000, plain, MAP, _WHY_TIMES),
            ("Map stage, BOINC-MR", 4000, peers, MAP, _WHY_TIMES),
            ("Turnaround, BOINC", 12000, plain, TURNAROUND, _WHY_TIMES),
            ("Turnaround, BOINC-MR", 7000, peers, TURNAROUND, _WHY_TIMES),
        ):
            ours, unit = amount(outcome, figure)
            yield Claim("Fig. 4", text, f"{value:,}{unit}", about(value), ours, unit, why)
        sent = mean({run.seed: draw.inputs_sent(run) * self._time for run in peers.succeeded})
        yield Claim(
            "Fig. 4",
            "Map inputs are all sent",
            "2,000 s",
            about(2000),
            sent,
            " s",
            _WHY_INPUTS,
            True,
        )
        same = changed(peers, plain, DOWNLOAD)
        yield Claim("§4.1", "Server download, against BOINC", "the same", NO_CHANGE, *same)
        for text, band, new, old, figure, why in (
            ("BOINC's map stage", LESS, plain_3, plain, MAP, _WHY_THIRD),
            ("BOINC's reduce stage", LESS, plain_3, plain, REDUCE, _WHY_REDUCE),
            ("BOINC-MR's map stage", LESS, peers_3, peers, MAP, _WHY_THIRD),
            ("BOINC-MR's reduce stage", MORE, peers_3, peers, REDUCE, _WHY_NOISY),
        ):
            text, paper = (
                f"{text}, 3 map replicas against 2",
                "shorter" if band == LESS else "longer",
            )
            yield Claim("Fig. 5", text, paper, band, *changed(new, old, figure), why)
        text = "Reduce stage, with the slow node against without"
        yield Claim("Fig. 6", text, "longer", MORE, *changed(peers, even, REDUCE), _WHY_NOISY)

    def headlines(self, results: Results) -> dict[str, str]:
        plain, peers = results["BOINC"], results["BOINC-MR"]
        return {
            "BOINC, s": shown(mean(plain[TURNAROUND])),
            "BOINC-MR, s": shown(mean(peers[TURNAROUND])),
            "Ratio of times": shown(ratio(peers[TURNAROUND], plain[TURNAROUND])),
            "Ratio of uploads": shown(ratio(peers[UPLOAD], plain[UPLOAD])),
        }

    def tables(self, results: Results) -> Iterator[Table]:
        base, rows = results["BOINC-MR"], []
        for name, each in results.items():
            amounts = [
                shown(self._amount(each, f)) for f in (MAP, REDUCE, TURNAROUND, UPLOAD, DOWNLOAD)
            ]
            against = shown(change(each[TURNAROUND], base[TURNAROUND]), "%", signed=True)
            rows.append([name, each.used, *amounts[:3], against * (each is not base), *amounts[3:]])
        times = "Map, s", "Reduce, s", "Turnaround, s", "Against BOINC-MR"
        yield Table(
            "Every case, with adaptive and peers-only",
            ["Case", "Runs", *times, "Server up, MB", "Server down, MB"],
            rows,
        )

    def charts(self, results: Results) -> Iterator[Chart]:
        yield draw.stages(results, self._time)
        yield draw.uploads(results, self._time, self._megabytes)
        yield draw.reducers(results, self._time)

    @property
    def _time(self) -> float:
        return _SMALL_TIME if self.small else 1

    @property
    def _megabytes(self) -> float:
        return (_SMALL_DATA if self.small else 1) / 1e6

    def _amount(self, outcome: Outcome, figure: str) -> Estimate | None:
        found = mean(outcome[figure])
        return found and found.scaled(self._megabytes if figure.endswith("bytes") else self._time)


_WHY_SHARE = _WHY_NOISY = _WHY_BYTES = _WHY_TIMES = _WHY_INPUTS = _WHY_THIRD = _WHY_REDUCE = ""
