"""Writes a Lean theorem, with its side conditions, and its proof."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from bpverify.bridge.expressions.definitions import CORNERS, branches, chain_rule, spell_out, unfold
from bpverify.bridge.expressions.printing import lean_names
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call, variable
from bpverify.checks.derive.claims import conjunction, theorem_text, with_conditions
from bpverify.checks.derive.normal_form import NormalForms, RescaleError
from bpverify.checks.derive.order import Order
from bpverify.checks.derive.polynomials import Poly, coefficients, degrees, factored
from bpverify.checks.derive.problem import (
    CaseError,
    ConditionError,
    ContradictionError,
    Domain,
    StuckError,
)
from bpverify.checks.derive.readback import read_back
from bpverify.checks.derive.script import Fact, Value, tactics

T = TypeVar("T")


def attempt(
    domain: Domain,
    work: Callable[["Prover"], T],
    unknowns: tuple[str, ...] = (),
    roots: dict[Node, int] | None = None,
) -> T:
    """Do some work under the domain's assumptions, solved for the `unknowns` if any are named.

    `roots` is filled with the atoms of which a root was taken, and its order.
    """
    roots = {} if roots is None else roots
    while True:
        try:
            prover = Prover(domain, roots, unknowns)
            numbered = enumerate(domain.assumptions, 1)
            _assume_all(prover, [(each, Fact(f"assumption{place}")) for place, each in numbered])
            return work(prover)
        except RescaleError:
            continue
        except RecursionError:
            raise StuckError("the expressions nest too deeply") from None


def _assume_all(prover: "Prover", pending: list[tuple[Relation, Fact]]) -> None:
    """An assumption with a corner waits for the later one that says which case it is."""
    waiting, errors = [], []
    for hypothesis in pending:
        try:
            prover.assume(*hypothesis)
        except CaseError as error:
            waiting.append(hypothesis)
            errors.append(error)
    if errors and len(waiting) == len(pending):
        raise errors[0]
    if errors:
        _assume_all(prover, waiting)


class Prover:
    """Normal forms under assumptions. An equation is used to replace one of its variables."""

    def __init__(self, domain: Domain, roots: dict[Node, int], unknowns: tuple[str, ...]) -> None:
        self.domain = domain
        self.forms = NormalForms(domain.real, roots, self._special, self._below)
        self.order = Order(self.forms, domain)
        self.solved: dict[str, tuple[Node, Fact]] = {}
        self.used: list[Relation] = []
        self._roots, self._unknowns = roots, unknowns
        self._names = lean_names(domain.variables)
        self._kept: list[tuple[Relation, Fact]] = []
        self._derivatives: dict[Node, tuple[Node, Fact]] = {}
        for name in sorted(domain.variables):
            self.forms.value(variable(name))

    def simplest(self, node: Node) -> Node:
        """A short expression with the same normal form."""
        value = self.forms.value(node)
        return read_back(self.forms, value.top, value.bottom)

    def unconstrained(self, name: str) -> "Prover":
        """A prover in which a variable runs over its whole range, and no variable is replaced."""
        local = Prover(self.domain, self._roots, ())
        for relation, fact in self._kept:
            if name not in relation.variables and relation.op != "=" and not fact.parts:
                local.assume(relation, fact)
        return local

    def theorem(self, name: str, goals: tuple[Relation, ...]) -> str:
        """The Lean source that states and proves the goals, and that they are defined."""
        claims = with_conditions(goals)
        proof = conjunction([*map(self.show, claims)])
        return theorem_text(name, self.domain, claims, proof, self.forms.atoms)

    def show(self, claim: Node) -> Fact:
        """A proof of one claim."""
        x, y = claim.args[0], claim.args[-1]
        match claim.op:
            case "=":
                if not (fact := self.forms.equal(x, y) or self.order.between(x, y)):
                    raise StuckError("the two sides have different normal forms")
                return fact
            case "!=" if y == ZERO:
                return self.forms.nonzero(x)
            case "!=":
                return Fact("ne_of_sub_ne_zero {}", self.forms.nonzero(x - y))
            case "Positive":
                return self.forms.positive(x)
            case "Uncertain":
                return self.forms.uncertain(x)
            case "Poolable":
                return self.forms.poolable(call("update", x, y))
            case "Differentiable":
                return Fact("{}.differentiable", self._derivative(call("diff", x, y))[1])
        return self.order.show(x, y, claim.op == "<")

    def _range(self, name: str) -> Fact:
        return Fact(f"range_{self._names[name]}")

    def _below(self, left: Node, right: Node) -> Fact | None:
        return self.order.side_condition(left, right)

    def _special(self, node: Node) -> Value | None:
        if node.op == "diff":
            meaning, rule = self._derivative(node)
            law = Fact("{}.deriv_eq", rule)
        elif node.op in CORNERS and not spell_out(node):
            is_below, fact = self.order.side(*branches(node)[:2], strict=False)
            meaning = branches(node)[2 if is_below else 3]
            law = Fact(f"{node.op}_of_{'le' if is_below else 'ge'} {{}}", fact)
        elif node.name in self.solved:
            meaning, law = self.solved[node.name]
        else:
            return self.forms.free_variable(node, self._range(node.name)) if node.name else None
        value = self.forms.value(meaning)
        return Value(value.top, value.bottom, Fact("Frac.of_eq {} {}", law, value.fact))

    def _derivative(self, node: Node) -> tuple[Node, Fact]:
        """The slope of a `diff`, with a proof of `HasDeriv`."""
        body, by = node.args

        @cache
        def rule(part: Node) -> tuple[Node, Fact]:
            if by.name not in part.variables:
                return ZERO, Fact("HasDeriv.const {} {}", part, by)
            if part == by:
                return ONE, Fact("HasDeriv.id {}", by)
            if part.op == "diff":
                return self._through_inner(part, by, rule)
            if meaning := unfold(part):
                return rule(meaning)
            if part.op in CORNERS:
                x, y, below, above = branches(part)
                self.forms.nonzero(x - y)
                is_below, apart = self.order.side(x, y, strict=True)
                facts = [*(rule(arg)[1] for arg in part.args), apart]
                law = f"HasDeriv.{part.op}_of_{'lt' if is_below else 'gt'}" + " {}" * len(facts)
                return rule(below if is_below else above)[0], Fact(law, *facts)
            return differentiated(part, rule, self.show)

        if node not in self._derivatives:
            self._derivatives[node] = rule(body)
        return self._derivatives[node]

    def _through_inner(
        self, inner: Node, by: Node, rule: Callable[[Node], tuple[Node, Fact]]
    ) -> tuple[Node, Fact]:
        """Differentiate a derivative, by first finding it for every value of `by`."""
        local = self.unconstrained(by.name)
        closed = local.simplest(inner)
        if not (same := local.forms.equal(inner, closed)):
            raise StuckError("an inner derivative has no closed form")
        lines = "".join(f"\n    {line}" for line in tactics(local.forms.atoms, same, self._names))
        slope, fact = rule(closed)
        name, inside = self._names[by.name], self._range(by.name).template
        head = "of_real" if by.name in self.domain.real else f"of_uncertain {inside}"
        binders = name if by.name in self.domain.real else f"{name} {inside}"
        template = "HasDeriv.{} (g := fun {} : K => {}) (p := {}) fun {} => by{}"
        return slope, Fact(template, head, name, inner, fact, binders, lines)

    def assume(self, relation: Relation, fact: Fact) -> None:
        """Take a hypothesis into account."""
        if relation.op == "=" and self._eliminate(relation, fact):
            self.used.append(relation)
        else:
            self._learn(relation, fact)
            self._kept.append((relation, fact))

    def _learn(self, relation: Relation, fact: Fact) -> None:
        left, right, forms = relation.left, relation.right, self.forms
        gap = forms.value(right - left if "<" in relation.op else left - right)
        if "<" in relation.op:
            self.order.assumed.append((relation, fact))
        if relation.op == "=":
            if forms.signs.nonzero(gap.top):
                raise ContradictionError(relation)
            if gap.top:
                forms.nulls.append((gap.top, Fact("{}.null {}", gap.fact, fact)))
            return
        sign = forms.signs.sign(gap.top * gap.bottom)
        if (sign and sign[0] < 0 and "<" in relation.op) or (not gap.top and relation.op != "<="):
            raise ContradictionError(relation)
        if relation.op == "<":
            forms.learn_positive(right - left, Fact("sub_pos_of {}", fact))
        elif relation.op == "!=":
            nonzero = Fact("{}.nonzero (sub_ne_zero_of {})", gap.fact, fact)
            forms.signs.learn_nonzero(gap.top, nonzero)

    def _eliminate(self, relation: Relation, fact: Fact) -> bool:
        """Solve an equation for a variable, as it stands or after a function of both sides."""
        top = self.forms.value(relation.left - relation.right).top
        if not top or self.forms.signs.nonzero(top):
            return not top
        present = set[str]().union(*(self.forms.atoms[i // 2].variables for i in degrees(top)))
        wanted = [name for name in self._unknowns if name in present]
        needed: list[ConditionError] = []
        for left, right, law in _consequences(relation, fact):
            for name in wanted or sorted(present - self.solved.keys(), reverse=True):
                try:
                    # What the unknown's side satisfies, the other side needs for a solution.
                    self.forms.value(left if name in left.variables else right)
                    gap = self.forms.value(left - right)
                    found = self._isolate(name, gap.top, Fact("{}.null {}", gap.fact, law))
                except ConditionError as error:
                    needed += [error] * (not error.condition.variables & {*self._unknowns})
                    continue
                if found:
                    self._replace(name, *found)
                    return True
        if wanted and needed:
            raise needed[0]
        return False

    def _isolate(self, name: str, top: Poly, null: Fact) -> tuple[Node, Fact] | None:
        """From `Null top`, a proof of `name = solution`, if a factor is linear in its atom."""
        forms, unknown, real = self.forms, variable(name), name in self.domain.real
        atom = unknown if real else call("logit", unknown)
        index = 2 * forms.atoms.index(atom)
        for factor, _ in factored(top)[1]:
            degree = degrees(factor)
            own = [i for i in degree if name in forms.atoms[i // 2].variables]
            if own not in ([index], [index + 1]) or degree[own[0]] > 1 or forms.signs.sign(factor):
                continue
            constant, slope = coefficients(factor, own[0])
            if own[0] % 2:
                target, side = atom, read_back(forms, -constant, slope)
            elif real:
                target, side = call("exp", atom), read_back(forms, -constant, slope)
            else:
                target, side = unknown, read_back(forms, -constant, slope - constant)
            gap = forms.value(target - side)
            cofactor, remainder = divmod(top, gap.top)
            if remainder:
                continue
            if not (nonzero := forms.signs.nonzero(cofactor)):
                raise ConditionError(Relation(read_back(forms, cofactor), "!=", ZERO))
            law = Fact("{}.eq_of_null ({}.cancel {} {} checked)", gap.fact, null, nonzero, gap.top)
            if target.op == "logit":
                side, law = (
                    call("sigmoid", side),
                    Fact("eq_sigmoid_of {} {}", self._range(name), law),
                )
            elif target.op == "exp":
                side, law = call("log", side), Fact("eq_log_of {}", law)
            forms.value(side)
            return side, law
        return None

    def _replace(self, name: str, solution: Node, law: Fact) -> None:
        self.solved[name] = solution, law
        if name not in self.domain.real:
            inside = self._range(name)
            self._kept.append((Relation(ZERO, "<", variable(name)), Fact("{}.1", inside)))
            self._kept.append((Relation(variable(name), "<", ONE), Fact("{}.2", inside)))
        self.forms.forget({*self.solved})
        self.order = Order(self.forms, self.domain)
        for kept in self._kept:
            self._learn(*kept)


def differentiated(
    part: Node, rule: Callable[[Node], tuple[Node, Fact]], show: Callable[[Node], Fact]
) -> tuple[Node, Fact]:
    """The slope of a smooth basic operation, with its proof, from those of its operands."""
    facts: list[Fact | int] = [rule(arg)[1] for arg in part.args]
    if part.op == "div":
        facts.append(show(call("!=", part.args[1], ZERO)))
    elif part.op == "log":
        facts.append(show(call("Positive", *part.args)))
    elif part.op == "pow":
        if not part.args[1].value:
            return ZERO, Fact("HasDeriv.pow_zero {}", facts[0])
        facts[1] = int(part.args[1].value) - 1
    slope = chain_rule(part, lambda arg: rule(arg)[0])
    return slope, Fact(f"HasDeriv.{part.op}" + " {}" * len(facts), *facts)


def _consequences(equation: Relation, fact: Fact) -> Iterator[tuple[Node, Node, Fact]]:
    """The equation, and the same function applied to both of its sides."""
    left, right = equation.left, equation.right
    yield left, right, fact
    for name in ("logit", "log", "exp"):
        yield call(name, left), call(name, right), Fact("congrArg {} {}", name, fact)
    for k in (side.args[1] for side in (left, right) if side.op == "pow"):
        law = Fact("congrArg (fun side : K => exp (log side / {})) {}", k, fact)
        yield call("exp", call("log", left) / k), call("exp", call("log", right) / k), law
