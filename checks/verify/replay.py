"""Runs a model on one given input, such as a counterexample."""

from collections.abc import Mapping
from typing import Any

from bpverify.checks.bounds.search import Search
from bpverify.checks.verify.engine import Evidence, Settings, Subject
from bpverify.checks.verify.outcome import Method
from bpverify.core.errors import concerning


def replay(subject: Subject, at: Mapping[str, Any], settings: Settings) -> Evidence:
    """The error at `at`, which lies in the domain: the `inputs` of a worst case, or its report."""
    for wrapper in ("worst_case", "inputs"):
        at = at[wrapper] if isinstance(at.get(wrapper), Mapping) else at
    task = subject.model.task
    with concerning(f"task {task.name}"):
        point = task.domain.locate(at)
    search = Search(model=subject.model, goal=settings.goal, seed=settings.seed, first=point)
    return Evidence(
        method=Method.SEARCHED,
        worst_case=search.worst,
        inputs_run=1,
        obstacle="only one input was tried",
    )
