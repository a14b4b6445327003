"""An audit as GitHub Actions workflow commands, which mark each fault in a pull request."""

import os
import secrets
from pathlib import Path

from bpverify.checks.proofs.outcome import ProofsResult
from bpverify.core.result import Verdict
from bpverify.report.terminal import printable, to_text

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def to_annotations(result: ProofsResult) -> str:
    """One `::error` line for each fault, and then the text report.

    The report quotes the project, so the runner is told to read no command in it.
    """
    checkout = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    lines = []
    for fault in result.faults:
        file = (
            fault.file and Path(os.path.relpath(result.project / fault.file, checkout)).as_posix()
        )
        title = f"{fault.kind}: {fault.name}"
        lines.append(_error(fault.explanation, file=file, line=fault.line, title=title))
    if result.verdict is Verdict.UNDECIDED:
        lines.append(_error(result.summary, title="undecided"))
    token = secrets.token_hex(16)
    return "\n".join([*lines, f"::stop-commands::{token}", to_text(result), f"::{token}::"])


def _error(message: str, **properties: object) -> str:
    listed = ",".join(
        f"{key}={printable(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    return f"::error {listed}::{printable(message).translate(_IN_MESSAGE)}"
