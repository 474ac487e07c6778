import subprocess
import sys

import psutil
import pytest

from fovjax._runtime import compilation, helpers
from tests.launcher.tiny import python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or compilation.cores() < 2, reason="has no helpers here"
)

START = """
import os, signal, time, psutil
from fovjax._runtime import helpers
def squares(only):
    return [(k * k, os.getpid() == command) for k in range(7)[only]]
def fatal(only, work=squares):
    return work(only) if os.getpid() == command else os.kill(os.getpid(), signal.SIGKILL)
command = os.getpid()
helpers.start("json")
"""


def test_without_helpers_the_work_is_done_in_turn():
    assert list(helpers.shared_out(lambda only: [1, 2, 3][only])) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kill", ["", "psutil.Process().children()[0].kill(); time.sleep(0.5)", "squares = fatal"]
)
def test_helpers_do_the_work_in_order_unless_one_is_killed_before_it_or_during_it(kill):
    done = python("-c", f"{START}{kill}\nprint(list(helpers.shared_out(squares)))")
    assert (done.stdout, done.stderr) == (f"{[(k * k, bool(kill)) for k in range(7)]}\n", "")


@pytest.mark.slow
def test_work_that_is_begun_ahead_is_done_by_a_helper_and_may_fail_in_silence():
    tell = "def tell(): print(os.getpid() == command, flush=True); raise ValueError\n"
    done = python("-c", tell + START + "helpers.begin(tell)")
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.slow
def test_helpers_end_with_a_command_that_is_killed():
    script = START + "print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        assert psutil.Process(command.pid).children()
        command.kill()
        assert command.communicate(timeout=60)[0] == b""  # A helper would keep the pipe open.
