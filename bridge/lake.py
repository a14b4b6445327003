"""Makes Lake notice a compiled module that is not the one it wrote."""

from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

_PARTS = ("olean", "olean.server", "olean.private")


def build_intact(
    compiled_folder: Path, build: Callable[[], CompletedProcess[str]]
) -> CompletedProcess[str]:
    """Run `build`, and again if it meets a damaged or replaced module, which is then made anew.

    Lake rebuilds a module when its source's hash changes, but takes the compiled file on trust.
    So it is made to hash those files again, and each hash is compared with the one it recorded.
    """
    hashes = {
        trace.with_suffix(f".{part}.hash"): trace
        for trace in compiled_folder.rglob("*.trace")
        for part in _PARTS
    }
    for file in hashes:
        file.unlink(missing_ok=True)
    outcome = build()
    while altered := {
        trace
        for file, trace in hashes.items()
        if file.exists() and trace.exists() and file.read_bytes() not in trace.read_bytes()
    }:
        for trace in altered:
            trace.unlink()
        hashes = {file: trace for file, trace in hashes.items() if trace not in altered}
        outcome = build()
    return outcome
