"""How we read the BOINC-MR paper: its parameters, and why our figures may not be its own."""

from testbed.studies.papers.paper import Parameter


def _links(group: str, rate: str) -> list[str]:
    return [f"topology.nodes.{group}.{way}={rate}" for way in ("up", "down")]


PARAMETERS = (
    Parameter("Nodes", "50 or 25, and a server", "stated"),
    Parameter("Input", "1 GB in 100 maps", "stated"),
    Parameter("Replicas", "2, or 3 of a map; two must agree", "stated"),
    Parameter("Slow node", "one, 5 times slower", "stated", "Figure 6"),
    Parameter("Server's upload", "10 Mbit/s", "derived", "2 GB of input leave in about 2,000 s"),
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


WHY_SHARE = (
    "Reduces here wait for clients that have backed off, and sometimes for a slow node. That "
    "adds to both times and brings them closer. It rests on assumptions: see what they change."
)
WHY_BYTES = (
    "We count two copies of the input and, for BOINC, two of the map output. The paper has 600 MB "
    "more in both, which it does not explain. Programs of 6 MB would be up to that much."
)
WHY_TIMES = (
    "The paper gives no task times, volunteers' links or server download rate, and PlanetLab's "
    "machines were shared. With our assumptions the server's upload sets the pace."
)
WHY_INPUTS = "The derived rate is rounded up to 10 Mbit/s, at which 2 GB take under 1,700 s."
WHY_THIRD = (
    "Our map stage waits for the server's link, and a third replica is half as much again to "
    "send. The paper's went on long after its inputs were sent, so it had slow nodes to outrun."
)
WHY_CHANCE = (
    "Our reduce stage turns on whether a slow node gets a reduce, and a third replica changes "
    "little else. The paper shows one result for each case, and itself puts BOINC-MR's longer "
    "stage down to a slow node and the choice of holders."
)
WHY_FEWER = (
    "Holders' links are seldom full here. Fewer nodes matter mostly by giving a slow node, where "
    "there is one, a better chance of a reduce."
)
WHY_SLOW = "This needs seeds in which the slow node got a reduce. Add some with --repeat."
