"""An interruption, or a machine that fails, ends cleanly and loses nothing."""

import os
import signal
import subprocess
import sys
import time

import dask
import distributed
import pytest
import rattler
from rattler.exceptions import GatewayError

import bpverify
from bpverify.bridge.audit import build
from bpverify.bridge.audit.lean import UndecidedError
from bpverify.bridge.toolchain import Toolchain
from bpverify.cli.interrupts import interruptible
from bpverify.core.cluster import connect
from bpverify.models.networks.engine import Engine
from tests.networks import RAIN, write


def fake_lake(folder, script):
    (folder / "lake").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "lake").chmod(0o755)
    return Toolchain(folder)


def test_a_closed_pipe_keeps_the_status_and_the_report(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bpverify", "claims", "--report", tmp_path / "r.html"]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")
    assert (tmp_path / "r.html").stat().st_size


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_output_and_no_partial_one(cli, tmp_path, monkeypatch, sent):
    network, output = write(tmp_path), write(tmp_path, "old", "out.csv")
    monkeypatch.setattr(Engine, "settled", lambda *_: signal.raise_signal(sent))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and `nohup` ignores this
    run = cli("infer", network, "-o", output)
    signal.signal(signal.SIGHUP, hang_up)
    signal.signal(signal.SIGINT, handler)
    assert run.returncode == 130
    assert {each.read_text() for each in tmp_path.iterdir()} == {RAIN, "old"}


def test_ctrl_c_in_a_finaliser_is_not_lost():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def work():
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)

    with interruptible(), pytest.raises(KeyboardInterrupt):
        work()


def test_ctrl_c_in_lean_is_not_taken_for_a_rejection(tmp_path):
    script = "import os, signal; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), 2)"
    lake = fake_lake(tmp_path, f"exec '{sys.executable}' -c '{script}'")
    with pytest.raises(KeyboardInterrupt):
        lake.run("lake", cwd=tmp_path)


def test_local_workers_leave_ctrl_c_to_the_command_and_run_no_profiler():
    with connect(1) as workers:
        submit = workers.executor.submit
        worker = submit(os.getpid).result()
        os.kill(worker, signal.SIGINT)
        assert signal.SIGINT in submit(signal.sigpending).result()
        assert submit(dask.config.get, "distributed.worker.profile.enabled").result() is False
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_ctrl_c_while_a_local_cluster_starts(monkeypatch):
    started = []

    class Interrupted(distributed.LocalCluster):
        def __init__(self, **options):
            super().__init__(**options)
            started.append(self)
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(distributed, "LocalCluster", Interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), connect(1):
        pass
    signal.signal(signal.SIGINT, handler)
    assert started[0].status.name == "closed"


@pytest.mark.parametrize(
    "error",
    [KeyError("gone"), EOFError("gone"), SystemExit(1), SystemExit("gone"), GeneratorExit()],
)
def test_only_a_refutation_has_status_1(cli, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Engine, "settled", fail)
    run = cli("infer", write(tmp_path))
    assert run.returncode == 3
    assert "error: nothing was decided" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    "message", ["Lean exited with code 137", "failed to write Demo.olean: No space left on device"]
)
def test_a_build_that_the_machine_cuts_short_refutes_nothing(tmp_path, message):
    lake = fake_lake(tmp_path, f"echo 'error: {message}'; echo 'error: build failed'; exit 1")
    with pytest.raises(UndecidedError, match=message):
        build.load_workspace(tmp_path, lake, "4.30.0")


@pytest.mark.parametrize(
    ("cache", "message"), [("folder", "could not install Lean"), ("file/cache", "BPVERIFY_CACHE")]
)
def test_lean_with_no_network_or_no_cache(cli, tmp_path, monkeypatch, cache, message):
    async def unreachable(*arguments, **options):
        raise GatewayError("no route")

    (tmp_path / "file").touch()
    monkeypatch.setattr(rattler, "solve", unreachable)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path / cache))
    run = cli("derive", "a + b == b + a")
    assert run.returncode == 2
    assert message in run.stderr
    assert not any(tmp_path.rglob(".complete"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("derive --file own --lean own", "it is an input"),
        ("born --file own --qasm own", "it is an input"),
        ("logic compile --alphabet ab --program own -o own", "it is an input"),
        ("logic extract own -o ./own", "it is an input"),
        ("proofs loop", "not a folder"),
        ("claims --report loop", ".html"),
        (f"train gather-update -o out --steps {10**400}", "at most"),
    ],
    ids=lambda text: text[:40],
)
def test_odd_options_are_refused(cli, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "1", "own")
    (tmp_path / "loop").symlink_to("loop")
    run = cli(*command.split())
    assert (run.returncode, (tmp_path / "own").read_text()) == (2, "1")
    assert message in run.stderr


def test_a_count_of_workers_may_have_any_length():
    with pytest.raises(bpverify.InputError, match="the limit is"), connect("9" * 5000):
        pass
