"""How we read the GreenMap paper: its parameters, and why our figures may not be its own."""

from testbed.studies.papers.paper import Parameter

PARAMETERS = (
    Parameter("Servers", "4 with 2 slots each, in one stack at 12 V", "stated"),
    Parameter("Trace", "50 jobs, 447 maps of 70 s, Poisson arrivals", "stated", "Table 1"),
    Parameter("Converters", "95% in a stack; 85% or 95% conventional", "stated"),
    Parameter("Current", "2.8 A idle, 4.8 A with one task", "stated", "Figure 2"),
    Parameter("Stack loss", "from absolute differences", "derived", "Equation 2 as printed is 0"),
    Parameter("Load", "the share of slot time in use", "derived", "It gives the 1.5 to 6 hours"),
    Parameter(
        "Timer",
        "ln 10 over the arrival rate",
        "derived",
        "A job arrives within it with probability 90%",
        {"140 s": ["scheduler.timer=140s"]},
    ),
    Parameter(
        "Current with two tasks",
        "5.5 A",
        "assumed",
        "The peak in Figure 2",
        {"6.8 A": ["power.curve=[[0, 2.8A], [1, 6.8A]]"]},
    ),
    Parameter(
        "Spread of task times",
        "±5%",
        "assumed",
        others={"none": ["workload.model.spread=0%"], "±20%": ["workload.model.spread=20%"]},
    ),
    Parameter(
        "Asking for work",
        "with no wait",
        "assumed",
        "Hadoop's workers poll, though they do not back off",
        {"every 3 s, backing off": ["boinc.poll=3s"]},
    ),
    Parameter(
        "PowerMeter's window",
        "1 s",
        "assumed",
        "The paper samples at 10 Hz, which CPU counters cannot follow",
        {"100 ms": ["power.window=100ms"]},
    ),
    Parameter("Figures 2 and 3", "the times not given in the text", "assumed", "For drawing only"),
    Parameter(
        "Dynamic scaling",
        "target load 0.6; 800 jobs, of which 200 warm up",
        "assumed",
        "The paper works it out by hand, and runs nothing",
    ),
)


WHY_LOSS = (
    "Modelled currents are flat within a task, and simulated rows start at one instant, so two "
    "busy servers differ by nothing. The paper's currents oscillate. On containers, launch "
    "delays and uneven CPU counters add loss. The timer and late launches matter most."
)
WHY_POWER = (
    "The paper does not define load, or give the current with two tasks. A trace of 50 jobs also "
    "falls short of its load by chance, and while it drains."
)
WHY_RESPONSE = (
    "The timer of the paper's rule is 15 minutes at load 0.2, against tasks of 70 s, and at any "
    "load the last maps of a job may wait for it. The paper shows one trace for each load; a "
    "shorter timer costs less response and more loss."
)
WHY_STACKS = "The paper takes seven stacks throughout. Ours follow the demand as it varies."
WHY_SLOWER = (
    "The paper reads this off its figure for one stack. Our ten share one queue, in which a job "
    "seldom waits until stacks go off."
)
