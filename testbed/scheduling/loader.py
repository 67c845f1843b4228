"""Makes the policy that an experiment names, bundled or from the user's file."""

import inspect
import linecache
import sys
from importlib.util import decode_source
from types import ModuleType

from testbed.errors import BadInput, users_traceback
from testbed.experiment.scheduler import Scheduler
from testbed.scheduling.adaptive import Adaptive
from testbed.scheduling.balanced import Balanced
from testbed.scheduling.fifo import Fifo
from testbed.scheduling.greenmap import GreenMap
from testbed.scheduling.policy import Policy
from testbed.scheduling.scaling import Scaled

_BUNDLED = {"fifo": Fifo, "greenmap": GreenMap, "balanced": Balanced, "adaptive": Adaptive}


def make_policy(settings: Scheduler, source: bytes) -> Policy:
    """`source` is the text of a user's file, which the server's container cannot see."""
    try:
        kind = _BUNDLED.get(settings.name) or _class_in(settings.name, source)
        options = {} if settings.name in _BUNDLED else dict(settings.options or {})
        if settings.timer is not None and "timer" in inspect.signature(kind).parameters:
            options["timer"] = settings.timer
        policy = kind(**options)
    except BadInput:
        raise
    except Exception as error:
        cause = users_traceback(error, settings.name)
        raise BadInput(f"{settings.name} cannot be used as a policy:\n{cause}") from None
    return Scaled(policy, settings.scaling) if settings.scaling else policy


def _class_in(file: str, source: bytes) -> type[Policy]:
    text = decode_source(source)
    linecache.cache[file] = len(text), None, text.splitlines(True), file  # for tracebacks
    module = sys.modules["users_policy"] = ModuleType("users_policy")
    exec(compile(text, file, "exec"), vars(module))
    policies = {
        kind
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, Policy) and kind.__module__ == module.__name__
    }
    if len(leaves := policies.difference(*(kind.__mro__[1:] for kind in policies))) != 1:
        fix = "Write one subclass of testbed.scheduling.policy.Policy."
        raise BadInput(f"{file} defines {len(leaves)} policies. {fix}")
    return leaves.pop()
