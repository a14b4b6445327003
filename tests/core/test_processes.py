"""However a run ends, no program that it started and no partial file is left."""

import os
import select
import signal
import subprocess
import sys
from fractions import Fraction
from functools import partial

import pytest
from filelock import FileLock

from bpverify.bridge import library
from bpverify.bridge.certificate import ExactWeights, kernel_objection
from bpverify.bridge.toolchain import Toolchain
from bpverify.core.processes import run_process

# The grandchild holds a named pipe open, so reading that ends when the grandchild does.
FAMILY = "(echo started; exec sleep 3600) > alive & wait"
CALLER = f"""
import signal, sys
from bpverify.cli.interrupts import interruptible
from bpverify.core.processes import process_threads, run_process

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with interruptible(), process_threads(1) as pool:
    apply = pool.map if sys.argv[1] == "thread" else map
    list(apply(lambda _: run_process(["/bin/sh", "-c", {FAMILY!r}], cwd="."), range(2)))
"""


@pytest.mark.parametrize("where", ["main", "thread"])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_every_descendant(tmp_path, sent, where):
    os.mkfifo(tmp_path / "alive")
    command = [sys.executable, "-c", CALLER, where]
    with (
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as caller,
        (tmp_path / "alive").open() as alive,
    ):
        assert alive.readline() == "started\n"
        caller.send_signal(sent)
        assert caller.wait(60)
        assert not select.select([alive], [], [], 60)[0][0].read()


@pytest.fixture
def endless_build(tmp_path, monkeypatch):
    (tmp_path / "lake").write_text(f"#!/bin/sh\n{FAMILY}\n")
    (tmp_path / "lake").chmod(0o755)
    monkeypatch.setattr(library, "pinned_toolchain", lambda _: Toolchain(tmp_path))
    monkeypatch.setattr(
        "bpverify.bridge.certificate.build", partial(library.build, project=tmp_path)
    )
    return lambda: kernel_objection(ExactWeights((1, 1, 1), {}), Fraction(1, 2), timeout=1)


def test_the_time_limit_of_a_certificate_ends_the_build(tmp_path, endless_build):
    os.mkfifo(tmp_path / "alive")
    with os.fdopen(os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as alive:
        with pytest.raises(TimeoutError):
            endless_build()
        if alive.read():
            assert select.select([alive], [], [], 60)[0][0].read() == b""


def test_the_time_limit_ends_the_wait_for_another_build(tmp_path, endless_build):
    with FileLock(tmp_path / ".lake" / "bpverify.lock"), pytest.raises(TimeoutError, match="lock"):
        endless_build()


def test_a_slow_reader_gets_all_of_a_long_input(tmp_path):
    text = "σ\n" * 10**6
    assert run_process(["/bin/sh", "-c", "sleep 0.3; cat"], cwd=tmp_path, stdin=text).stdout == text


def test_sigkill_leaves_no_partial_output(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("this system has no nameless files")
    script = (
        "import os; from bpverify.core.files import atomic_output\n"
        "with atomic_output('out') as stream: stream.write(b'x'); os.kill(os.getpid(), 9)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert (run.returncode, [*tmp_path.iterdir()]) == (-signal.SIGKILL, [])
