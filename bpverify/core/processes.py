"""Runs other programs so that none of them, and nothing that they start, outlives its caller."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from tempfile import TemporaryFile

from bpverify.core.files import StrPath

_POLL_SECONDS = 0.1
_GUARD = ("/bin/sh", "-c", 'read group || exit; read _; kill -s KILL -- "-$group"')
"""Ends a process group once its own input closes, as that does even when we get SIGKILL."""

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def run_process(
    command: Sequence[StrPath],
    *,
    cwd: StrPath,
    environment: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its output. Raises TimeoutError after `timeout` seconds."""
    started = time.monotonic()
    with ExitStack() as stack:
        given = stack.enter_context(TemporaryFile())
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        guard = stack.enter_context(_guard()) if os.name == "posix" else None
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_kill_group, process)
        if guard and guard.stdin:
            guard.stdin.write(b"%d\n" % process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=_POLL_SECONDS)
                return subprocess.CompletedProcess(command, process.returncode, output, errors)
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"{command[0]} did not finish in {timeout:.3g} s")
            if (abandoned := _abandoned.get()) and abandoned.is_set():
                raise KeyboardInterrupt


@contextmanager
def _guard() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        _GUARD, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
    ) as guard:
        try:
            yield guard
        finally:
            guard.kill()


def _kill_group(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # it has ended already
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


@contextmanager
def process_threads(count: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Threads for `run_process`. A signal reaches the main thread only, which then ends theirs."""
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(count, initializer=_abandoned.set, initargs=(abandoned,))
    try:
        yield pool
        pool.shutdown()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def seconds_until(deadline: float | None) -> float | None:
    """The timeout that ends at a reading of `time.monotonic`."""
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)
