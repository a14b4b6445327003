"""The text of a certificate, and Lean's check of it.

A certificate is a fixed template filled with whole numbers. Reading one takes those numbers and
requires the rest to be the template. Lean is only ever given a text rebuilt from the numbers.
"""

import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from bpverify.bridge.library import build
from bpverify.core.errors import InputError, ToolchainError
from bpverify.core.limits import Limit
from bpverify.core.processes import seconds_until
from bpverify.core.progress import stage

Integers = int | list["Integers"]

NEWEST_FORMAT = 2
FILE_SIZE = Limit(64 * 2**20, "bytes")

_STANDARD_AXIOMS = {"propext", "Classical.choice", "Quot.sound"}
_DATA = """\
-- bpverify certificate, format {format}
import {module}

open BPVerify BPVerify.Certificate

set_option maxRecDepth 100000
set_option maxHeartbeats 0

/-- The checkpoint's exact weights, each times `scale`. -/
def weights : Weights {sizes} where
{fields}
"""
_THEOREM = """
/-- For all real beliefs in range and every wiring, each output of the layer is within the
tolerance of `updateBelief` of the two beliefs that its token points to. -/
theorem certified : ∀ x : Input Real {tokens}, x.Valid → ∀ i : Fin {tokens},
    |(weights.layer Real).output softmax x i - x.reference i| ≤ {top} / {bottom} := by
  certify weights
"""


class Exact(ABC):
    """What a certificate is about, in whole numbers. Each kind of model has a format."""

    format: ClassVar[int]
    module: ClassVar[str]  # that the certificate imports
    soundness: ClassVar[str]  # the theorem that it applies
    needs: ClassVar[str]  # what its checker needs, to give any bound

    @abstractmethod
    def source(self) -> str:
        """The certificate up to its theorem."""

    @abstractmethod
    def theorem(self, top: int, bottom: int) -> str:
        """The rest, which proves `certified` for that tolerance."""

    @abstractmethod
    def least_tolerance(self) -> str:
        """A Lean term for the least tolerance that the checker accepts, if any."""


@dataclass(frozen=True)
class ExactWeights(Exact):
    """The fields of Lean's `Weights`, for a gather-update layer of `sizes` n, d and r."""

    format = 1
    module = "BPVerify.Certificate.Tactic"
    soundness = "BPVerify.Certificate.within_of_checks"
    needs = "each head sharp on one target"

    sizes: tuple[int, int, int]
    fields: Mapping[str, Integers]

    def source(self) -> str:
        """The certificate up to its theorem."""
        fields = (f"  {name} :={_literal(value, 4)}" for name, value in self.fields.items())
        sizes = " ".join(map(str, self.sizes))
        return _DATA.format(
            format=self.format, module=self.module, sizes=sizes, fields="\n".join(fields)
        )

    def theorem(self, top: int, bottom: int) -> str:
        """For every wiring."""
        return _THEOREM.format(tokens=self.sizes[0], top=top, bottom=bottom)

    def least_tolerance(self) -> str:
        """Lean's `Weights.bound`."""
        return "weights.bound"


def _literal(value: Integers, indent: int) -> str:
    if isinstance(value, int):
        return f" {value:d}"
    margin = "\n" + " " * indent
    if isinstance(value[0], int):
        return f"{margin}ints![{', '.join(f'{each:d}' for each in value)}]"
    return f" [{','.join(_literal(each, indent + 2) for each in value)}]"


def certificate_text(weights: Exact, tolerance: Fraction) -> str:
    """The whole Lean file."""
    return weights.source() + weights.theorem(*tolerance.as_integer_ratio())


def _wording(text: str) -> list[str]:
    """What is left of a certificate without its numbers, lists and layout."""
    return re.findall(r"\S+", re.sub(r"ints!|\.single|\.pair|[-\d,/\[\]()⟨⟩]", " ", text))


def stated_tolerance(text: str, weights: Exact) -> Fraction | None:
    """The tolerance that a certificate states, or None if it is about other weights.

    Raises InputError for anything but a certificate as `certificate_text` writes one.
    """
    version = re.match(r"\s*-- bpverify certificate, format (\d{1,9})\s", text)
    stated = re.search(r"≤\s*(\d{1,400})\s*/\s*([1-9]\d{0,400})\s*:=", text)
    if version and int(version[1]) > NEWEST_FORMAT:
        raise InputError(f"it has format {version[1]}, which needs a newer bpverify")
    if version and int(version[1]) != weights.format:
        raise InputError(f"it has format {version[1]}, which is for another kind of model")
    if not version or not stated:
        raise InputError("it is not a bpverify certificate, or it is cut short")
    top, bottom = map(int, stated.groups())
    if top >= bottom:
        raise InputError("it states a tolerance of 1 or more, which says nothing")
    expected = weights.source() + weights.theorem(top, bottom)
    if _lines(text) == _lines(expected):
        return Fraction(top, bottom)
    if _wording(text) != _wording(expected):
        raise InputError("its text was changed: it is not the statement that bpverify writes")
    return None


def _lines(text: str) -> list[list[str]]:
    """The text without blank lines and indentation, which editors may change."""
    return [words for line in text.splitlines() if (words := line.split())]


def _run_lean(
    title: str, module: str, source: str, timeout: float
) -> subprocess.CompletedProcess[str]:
    """The timeout covers installing Lean and building the library too."""
    deadline = time.monotonic() + timeout
    library = build(module, deadline=deadline)
    with stage(title):
        return library.lean("--stdin", stdin=source, timeout=seconds_until(deadline))


def checker_bound(weights: Exact, timeout: float) -> Fraction | None:
    """The least tolerance that Lean's checker accepts, if any. The kernel does not confirm this."""
    show = "fun bound => IO.println (bound * 10 ^ 15).ceil"
    source = f"{weights.source()}\n#eval ({weights.least_tolerance()}).forM {show}\n"
    outcome = _run_lean("Running Lean's checker", weights.module, source, timeout)
    if outcome.returncode:
        raise ToolchainError(f"Lean's checker did not run: {outcome.stdout}{outcome.stderr}")
    return Fraction(int(outcome.stdout), 10**15) if outcome.stdout.strip() else None


def kernel_objection(weights: Exact, tolerance: Fraction, timeout: float) -> str | None:
    """Why Lean does not accept the certificate. None if it does, on the standard axioms alone."""
    source = f"{certificate_text(weights, tolerance)}\n#print axioms certified\n"
    outcome = _run_lean(
        "Checking the certificate in Lean's kernel", weights.module, source, timeout
    )
    axioms = re.fullmatch(r"'certified' depends on axioms: \[([^\]]*)\]\s*", outcome.stdout)
    if outcome.returncode == 0 and axioms and set(re.split(r",\s*", axioms[1])) <= _STANDARD_AXIOMS:
        return None
    message = re.search(r"error: (.*)", outcome.stdout + outcome.stderr)
    return message[1] if message else f"Lean ended with status {outcome.returncode}"
