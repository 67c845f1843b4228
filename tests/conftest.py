import os
from functools import cache

import pytest
from hypothesis import settings

from testbed.emulation.machine import examine

pytest.register_assert_rewrite("helpers")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@cache
def obstacles():
    return "; ".join(f"{each.subject}: {each.state}" for each in examine() if each.fix)


def pytest_runtest_setup(item):
    if item.get_closest_marker("containers") and obstacles():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"this machine cannot emulate ({obstacles()})")
