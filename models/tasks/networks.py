"""A network as a task for `verify`: evidence in, posteriors out."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from torch import Tensor

from bpverify.core.errors import InputError, concerning
from bpverify.core.limits import Limit
from bpverify.models.networks.reading import read_network
from bpverify.models.tasks.evidence import evidence_task, state_names
from bpverify.models.tasks.likelihoods import Inferred, Likelihoods
from bpverify.models.tasks.task import Task

ROUNDS = Limit(10_000, "rounds")


def network_task(
    path: object,
    evidence: Sequence[str] | None = None,
    *,
    rounds: int | None = None,
    observed: Sequence[str] | None = None,
    query: Sequence[str] | None = None,
    reference: Callable[..., Tensor] | None = None,
) -> Task:
    """Compute a network's posteriors, from soft evidence or from the states of `observed`.

    With `observed`, the model maps their state indices [batch, observed] to logits for the states
    of `query`, in order. Otherwise it maps likelihoods [batch, state] to posteriors [batch, state],
    and `evidence` (default: all) names the variables whose likelihoods vary. It is then held to the
    exact posteriors, or to the beliefs after that many `rounds` of BP.
    `reference` maps the model's input to the right posteriors, in place of inference.
    """
    network = read_network(path)
    label = Path(path).name if isinstance(path, str | PathLike) else "network"
    if rounds is not None:
        if type(rounds) is not int or rounds < 1 or observed or reference:
            raise InputError("rounds is a whole number from 1, for soft evidence and our reference")
        ROUNDS.check(rounds, f"task {label}")
    if observed is not None or query is not None:
        if observed is None or evidence is not None:
            raise InputError("a query needs observed variables, and then there is no soft evidence")
        return evidence_task(label, network, observed, query, reference)
    names = [*network.states]
    chosen = range(len(names)) if evidence is None else map(network.variables.index, evidence)
    if not (soft := sorted({v for v in chosen if network.sizes[v] > 1})):
        raise InputError(f"task {label} needs a variable with soft evidence")
    with concerning(f"task {label}"):
        likelihoods = Likelihoods(network, soft)
    return Task(
        name=label if rounds is None else f"{label}, {rounds} rounds",
        box=likelihoods.box,
        reference=Inferred(network, likelihoods, rounds) if reference is None else reference,
        encode=likelihoods,
        outputs=state_names(network, names),
    )
