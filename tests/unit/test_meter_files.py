"""Meter files as instruments write them. Most hold 4.8, 2.8, 2.8 and 2.8 A for 20 s."""

import json
import random
import re
import shlex
import subprocess
import sys

import pytest
from helpers import REPOSITORY, cli

from testbed.errors import BadInput
from testbed.power.meter_files import power_of_readings

AMPERES, MILLIAMPERES, WATTS = "4.8,2.8,2.8,2.8", "4800,2800,2800,2800", "57.6,33.6,33.6,33.6"
SECONDS = "0", "10", "20"


def meter(header, row, times=SECONDS):
    """In `row`, {t} is the time and {n} the row's number. The time comes first by default."""
    row = row if "{t}" in row else "{t}," + row
    return "".join([f"{header}\n", *(row.format(t=t, n=n) + "\n" for n, t in enumerate(times))])


def each(title):
    return ",".join(title.format(n) for n in range(1, 5))


@pytest.fixture
def figures(tmp_path):
    def figures(text, *flags):
        (file := tmp_path / "meter.csv").write_text(text, encoding="utf-8")
        settings = [flag for flag in flags if flag.startswith("power.")]
        return power_of_readings(file, settings, [f for f in flags if f not in settings]).figures

    return figures


def test_columns_are_positions_for_converters_between_neighbours(figures):
    for row, loss in ("5.5,5.5,2.8,2.8", 3.24), ("5.5,2.8,5.5,2.8", 1.62):
        found = figures(meter("time,d,b,c,a", row), "power.converters=Neighbours")
        assert found["stack_loss_watts"] == pytest.approx(loss)


def assert_right(found, seconds=20):
    assert found["server_watts"] == pytest.approx(158.4)
    assert found["stack_loss_watts"] == pytest.approx(2.70)
    assert found["energy_joules"] == pytest.approx(161.1 * seconds, rel=1e-5)
    assert found["unstacked_nodes"] == []


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (f"# time,{each('n{} (mA)')}", MILLIAMPERES),
        (f"Time,{each('CH{} (mA)')}\n,{each('rack{}')}", MILLIAMPERES),
        ("time,a,b,c,d\ns,mA,mA,mA,mA", MILLIAMPERES),
        ("time,a,b,c,d\n[s],[W],[W],[W],[W]", WATTS),
        ("time,a,b,c,d\n# s,W,W,W,W", WATTS),
        ("s,W,W,W,W", WATTS),
        (f"TIME,{each('N{} (MA)')}", MILLIAMPERES),
        (f"t/s,{each('I{}/mA')}", MILLIAMPERES),
        (f"time,{each('milliamps {}')}", MILLIAMPERES),
        (f"time_s,{each('n{}_W')}", WATTS),
        (f"time,{each('Power {}')}", WATTS),
        (f"time,{each('node{}ActivePower')}", WATTS),
        (f"time,{each('n{} (W avg)')}", WATTS),
        (f"time,{each('Average power {}')}", WATTS),
        (f"time,{each('n{} [kW]')}", "0.0576,0.0336,0.0336,0.0336"),
        ("time,a (A),b (mA),c (A),d (µA)", "4.8,2800,2.8,2800000"),
        ("time,a,b,c,d", "4.8 A,2.8 A,2.8 A,2.8 A"),
        ("time,a,b,c,d", "{t}s,57.6W,33.6W,33.6W,0.0336kW"),
        ("time,id,a,b,c,d,sum", "{n}," + AMPERES + ",13.2"),
        ("Scan,Elapsed (s),a,b,c,d", "{n},{t}," + AMPERES),
        ("#,time,a,b,c,d", "{n},{t}," + AMPERES),
        ("time,voltage,a,b,c,d", "12," + AMPERES),
        ("time,voltage,a,b,c,d", "12.5,4.608,2.688,2.688,2.688"),
        (f"time,Mains (V),{each('n{}_W')},Total_W", f"230,{WATTS},158.4"),
        (f"time,{each('U{0},I{0}')}", "12,4.8,12,2.8,12.5,2.688,12,2.8"),
        ("time,a,b,c,d,Temp (°C),Energy (kWh),status", AMPERES + ",21,0.{n},ok"),
        ("time,us-east-1,us-east-2,us-west-1,us-west-2", AMPERES),
        ("time,web-us,web-eu,no,us-ma-1", AMPERES),
        ("time,rack V,rack W,rack X,rack Y", AMPERES),
        ("time,a,b,v,x", AMPERES),
        (f"time,{each('W{}')}", AMPERES),
        (f"time,{each('PowerEdge {}')}", AMPERES),
        ("A 750 watt supply\ntime,a,b,c,d", AMPERES),
    ],
)
def test_columns_are_taken_as_what_the_file_says(figures, header, row):
    assert_right(figures(meter(header, row)))


def test_titles_keep_their_units_between_spaces(figures):
    assert_right(figures(meter(f"# time (s),{each('n{} (mA)')}", MILLIAMPERES).replace(",", " ")))


def test_a_meter_may_change_its_range(figures):
    text = "time,a,b,c,d\n0,4.8 A,2.8 A,2.8 A,2.8 A\n10,4800 mA,2.8,2.8,2.8\n20,5 A,0,0,0\n"
    assert_right(figures(text))
    with pytest.raises(BadInput, match=":4: the current of a '5' has no unit"):
        figures(text.replace("5 A", "5"))


@pytest.mark.parametrize(
    ("title", "start", "end"),
    [
        ("time (µs)", "0", "20000000"),
        ("Time (Minutes)", "1", "1.333333"),
        ("time (ms since start)", "0", "20000"),
        ("millis", "0", "20000"),
        ("Time", "1735725600", "1735725620"),
        ("Time", "1735725600000", "1735725620000"),
        ("Time", "1735725600000000000", "1735725620000000000"),
        ("time", "10:00:00", "10:00:20"),
        ("time", "23:59:50.5", "00:00:10.5"),
        ("time", "99:59:50", "100:00:10"),
        ("time", "59:50.0", "00:10.0"),
        ("time", "11:59:50 PM", "12:00:10 AM"),
        ("time", "2025-01-01T10:00:00", "2025-01-01T10:00:20.000"),
        ("time", "2025-03-30 01:59:50+01:00", "2025-03-30 03:00:10+02:00"),
        ("time", "2025-01-01 10:00:00 UTC", "2025-01-01 10:00:20 UTC"),
        ("when", "31/01/2025 23:59:50", "01/02/2025 00:00:10"),
        ("time", "01/02/2025 10:00", "01/02/2025 10:00:20"),
        ("time", "1/31/25 11:59:40 PM", "2/1/25"),
        ("time", "01.02.2025 23:59:50", "02.02.2025 00:00:10"),
        ("time", '"2025-01-01 10:00:00,5"', '"2025-01-01 10:00:20,5"'),
        ("time", "0001-01-01 00:00:00", "0001-01-01 00:00:20"),
        ("time", "2025/01/31 10:00:00", "2025/01/31 10:00:20"),
        ("time", "31 Jan 2025 10:00:00", "31 Jan 2025 10:00:20"),
        ("Date,Time", "2025-01-31,23:59:50", "2025-02-01,00:00:10"),
        ("Time,Date", "23:59:50,31/01/2025", "00:00:10,01/02/2025"),
        ("Time,Elapsed (ms)", "10:00,0", "10:00,20000"),
    ],
)
def test_times_are_read_in_their_own_form(figures, title, start, end):
    assert_right(figures(meter(f"{title},a,b,c,d", AMPERES, [start, end])))


@pytest.mark.parametrize(
    ("second", "words"),
    [("2025-13-01 10:00:00", "cannot be read"), ("now", "cannot be read"), ("", "is missing")],
)
def test_a_bad_timestamp_is_named_with_its_line(figures, second, words):
    with pytest.raises(BadInput, match=f":3: the time .*{words}"):
        figures(meter("time,a,b,c,d", AMPERES, ["2025-01-01 10:00:00", second]))


PLAIN = "time,a,b,c,d"


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        (meter(PLAIN, MILLIAMPERES), "*=mA"),
        (meter(f"time,{each('P{}')}", WATTS), "*=W"),
        (meter(f"All readings in W\n{PLAIN}", WATTS), "*=W"),
        (meter("time,a (mA),b,c,d", MILLIAMPERES), "*=mA"),
        (meter(f"{PLAIN},total (W)", WATTS + ",158.4"), "*=W"),
        (meter(f"time,{each('n{} (A)')},fan", AMPERES + ",30"), "fan=skip"),
        (meter(f"{PLAIN},PDU", AMPERES + ",13.2"), "PDU=skip"),
        (meter(f"{PLAIN},k", AMPERES + ",{n}"), "k=skip"),
        (meter("", "{n}," + AMPERES), "2=skip"),
        (meter(f"{PLAIN},Bus (V)", AMPERES + ",48"), "Bus (V)=skip"),
        (meter(f"time,{each('n{}_W')},n1_A", WATTS + ",4.8"), "n1_A=skip"),
        (meter("time,a (W),b (W),c (W),d (A)", "57.6,33.6,33.6,2.8"), "d (A)=A"),
        (meter("time,a (W),b (W),c (W),D (MW)", "57.6,33.6,33.6,33600"), "D (MW)=mW"),
        (meter("time,r,q,t,u", AMPERES), "t=A"),
        (meter("sample,a,b,c,d", AMPERES), "sample=s"),
        (meter("time (ticks),a,b,c,d", AMPERES, ["0", "20000"]), "time (ticks)=ms"),
        (meter(f"Time in ms\n{PLAIN}", AMPERES, ["0", "20000"]), "time=ms"),
        (meter(PLAIN, AMPERES, ["45671.4166666667", "45671.4168981481"]), "time=days"),
        (meter(PLAIN, AMPERES, ["10:00", "10:20"]), "time=min"),
        (meter(PLAIN, AMPERES, ["01/02/2025 23:59:50", "02/02/2025 00:00:10"]), "time=day-first"),
        (meter(PLAIN, AMPERES, ["02/01/2025 23:59:50", "02/02/2025 00:00:10"]), "time=month-first"),
    ],
)
def test_a_doubt_is_refused_with_the_flag_that_settles_it(figures, text, flag):
    with pytest.raises(BadInput, match=re.escape(f"--column {shlex.quote(flag)}")):
        figures(text)
    assert_right(figures(text, flag))


def test_a_row_for_each_node_is_not_taken_as_one_node(figures):
    with pytest.raises(BadInput, match="Give each node a column"):
        figures("time,host,watts\n0,a,57\n0,b,33\n1,a,57\n1,b,33\n", "power.stack_size=1")


def test_a_voltage_far_from_the_models_must_be_confirmed(figures):
    text = meter(f"{PLAIN},voltage", "2.4,1.4,1.4,1.4,24")
    with pytest.raises(BadInput, match=r"--set power\.voltage=24V"):
        figures(text)
    assert_right(figures(text, "power.voltage=24V"))


@pytest.mark.parametrize(
    ("flag", "words"),
    [("tme=s", "Did you mean 'time'"), ("a=volume", "TITLE=MEANING"), ("W", "TITLE=MEANING")],
)
def test_a_bad_flag_is_refused(figures, flag, words):
    with pytest.raises(BadInput, match=words):
        figures(meter(PLAIN, AMPERES), flag)


@pytest.mark.parametrize(
    ("window", "loss"), [(None, 2.70), ("100ms", 2.70), ("2s", 1.80), ("3s", 1.35), ("4s", 0)]
)
def test_readings_are_averaged_over_a_window_that_is_set(figures, window, loss):
    rows = (",".join("4.8" if n == busy else "2.8" for n in range(4)) for busy in (0, 1, 2, 3, 3))
    text = "".join(f"{time},{row}\n" for time, row in enumerate(rows))
    found = figures(text, *[f"power.window={window}"] * bool(window))
    assert found["stack_loss_watts"] == pytest.approx(loss, abs=1e-9)
    assert found["energy_joules"] == pytest.approx(4 * (158.4 + loss))


def test_the_command_says_what_it_took_each_column_as(tmp_path):
    times = "0", "1", "1", "2", "3", "60"
    text = meter(f"Rack 7\ntime,id,{each('n{}')},sum", "{n}," + WATTS + ",158.4", times)
    (file := tmp_path / "meter.csv").write_text(text)
    done = cli("power", file, "--column", "n*=W", "--json")
    assert_right(json.loads(done.stdout), seconds=60)
    assert [" ".join(line.split()) for line in done.stderr.splitlines()] == [
        "time 'time': in s (assumed)",
        "nodes 'n1', 'n2', 'n3' and 'n4': in W",
        "left out 'id': row numbers",
        "left out 'sum': a total",
        "left out line 1 ('Rack 7')",
        "left out 1 reading with the same time as the next",
        "readings 6 over 60 s",
        "longest gap the reading on line 7 is held for 57 s",
        "note --column TITLE=UNIT corrects a unit that was assumed",
    ]
    assert cli("power", tmp_path, "--column", "a=W").stderr.startswith("error: --column is for")


def test_the_manuals_example(tmp_path):
    page = (REPOSITORY / "docs/meter-files.md").read_text(encoding="utf-8")
    file, session = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[:2]
    (tmp_path / "meter.csv").write_text(file)
    printed = cli("power", "meter.csv", cwd=tmp_path).stdout
    assert printed.startswith(session.split("\n", 1)[1].removesuffix("  …\n"))
    assert "158.4 W" in printed and "2.700 W" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_file_of_11_mb_takes_under_200_mb_of_memory(tmp_path):
    draw = random.Random(1).uniform
    with (file := tmp_path / "meter.csv").open("w") as text:
        for time in range(410_000):
            print(time, *(f"{draw(2, 6):.2f}" for _ in range(4)), sep=",", file=text)
    assert file.stat().st_size > 10_900_000
    script = (
        "import sys; from testbed.cli import app; app(sys.argv[1:], standalone_mode=False);"
        "print(open('/proc/self/status').read())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, "power", file], text=True)
    assert "410,000 over" in printed
    assert int(re.search(r"VmHWM:\s*(\d+) kB", printed)[1]) * 1024 < 200_000_000
