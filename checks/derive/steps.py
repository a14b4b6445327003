"""Steps for a person to follow. Each is held to the normal form of the one before it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

from bpverify.bridge.expressions.definitions import unfold
from bpverify.bridge.expressions.printing import to_latex, to_text
from bpverify.bridge.expressions.tree import (
    ONE,
    ZERO,
    Node,
    Relation,
    call,
    number,
    rewrite,
    variable,
    walk,
)
from bpverify.checks.derive.polynomials import degrees, terms
from bpverify.checks.derive.problem import StuckError
from bpverify.checks.derive.prover import Prover
from bpverify.checks.derive.readback import shortest

Rule = Callable[[Node], Node | None]
_MOST_STEPS = 40
_LARGEST_SHOWN = 400


@dataclass(frozen=True, slots=True)
class Step:
    """One line of a derivation, and the rule that leads to it."""

    rule: str
    text: str
    latex: str

    @staticmethod
    def of(rule: str, *lines: Node | Relation) -> "Step":
        """A step that shows expressions or relations side by side."""
        return Step(rule, ", ".join(map(to_text, lines)), r",\quad ".join(map(to_latex, lines)))


def _nested(outer: str, inner: str, result: Callable[..., Node | None]) -> Rule:
    """A rule for outer(inner(...)), given the arguments of `inner`."""
    return lambda n: result(*n.args[0].args) if n.op == outer and n.args[0].op == inner else None


def _either(*rules: Rule) -> Rule:
    return lambda node: next(filter(None, (rule(node) for rule in rules)), None)


def _pooled(function: str, combine: Callable[[Node, Node], Node]) -> Rule:
    return _nested(function, "update", lambda *ps: reduce(combine, (call(function, p) for p in ps)))


def _complement(function: str, result: Callable[[Node], Node]) -> Rule:
    return _nested(
        function, "sub", lambda one, p: result(call(function, p)) if one == ONE else None
    )


def _definition(*functions: str) -> Rule:
    return lambda node: unfold(node) if node.op in functions else None


def _tidy(node: Node) -> Node | None:
    """Write x + -y as x - y, x - -y as x + y, and --x as x."""
    if node.op not in ("add", "sub", "neg") or node.args[-1].op != "neg":
        return None
    x, y = node.args[0], node.args[-1].args[0]
    return {"add": x - y, "sub": x + y, "neg": y}[node.op]


def _same(x: Node) -> Node:
    return x


_LOG_ODDS: dict[str, Rule] = {
    "logit and sigmoid are inverse": _either(
        _nested("logit", "sigmoid", _same), _nested("sigmoid", "logit", _same)
    ),
    "log and exp are inverse": _either(_nested("log", "exp", _same), _nested("exp", "log", _same)),
    "log-odds add under update": _pooled("logit", Node.__add__),
    "the complement negates log-odds": _complement("logit", Node.__neg__),
    "odds multiply under update": _pooled("odds", Node.__mul__),
    "the complement inverts odds": _complement("odds", lambda odds: ONE / odds),
    "the odds of sigmoid(x) are exp(x)": _nested("odds", "sigmoid", lambda x: call("exp", x)),
    "definition of logit": _either(
        _nested("log", "odds", lambda p: call("logit", p)),
        _nested("exp", "logit", lambda p: call("odds", p)),
    ),
    "even odds have log-odds 0": lambda n: (
        ZERO if n.op == "logit" and to_text(n.args[0]) in ("0.5", "1 / 2") else None
    ),
}
_DEFINITIONS: dict[str, Rule] = {
    f"definition of {name}": _definition(name)
    for name in (
        *("parity", "logsumexp", "softplus", "atanh", "tanh"),
        *("softmax", "update", "sigmoid", "logit", "odds"),
    )
}


def narrate(prover: Prover, goals: tuple[Relation, ...]) -> list[Step]:
    """Steps for goals that are proved: equal forms, or the factors of an inequality's gap."""
    steps = []
    for goal in goals:
        with suppress(StuckError, RecursionError):
            steps += explain(prover, goal) if goal.op == "=" else _explain_gap(prover, goal)
    return steps


def _explain_gap(prover: Prover, goal: Relation) -> list[Step]:
    steps = [Step.of("to show", goal)]
    if (gap := prover.simplest(goal.right - goal.left)).size <= _LARGEST_SHOWN:
        rule = "subtract and factor; a certificate gives the sign"
        steps.append(Step.of(rule, Relation(ZERO, goal.op, gap, goal.flipped)))
    return steps


def explain(prover: Prover, goal: Relation) -> list[Step]:
    """Steps that bring both sides of a true equation to one form."""
    direct = _explain(prover, [goal.left, goal.right], [Step.of("to show", goal)], True)
    if any(node.op in ("update", "sigmoid") for node in walk(goal.left, goal.right)):
        with suppress(StuckError, RecursionError):
            pair = [call("logit", goal.left), call("logit", goal.right)]
            if prover.forms.equal(*pair):
                taken = Step.of("take the log-odds of both sides", Relation(pair[0], "=", pair[1]))
                by_log_odds = _explain(prover, pair, [direct[0], taken], False)
                return min(direct, by_log_odds, key=lambda steps: sum(len(s.text) for s in steps))
    return direct


def simplify(prover: Prover, expression: Node) -> tuple[Node, list[Step]]:
    """The shortest equal expression that we can find, and the steps that lead to it."""
    steps, forms = [Step.of("to simplify", expression)], [expression]
    for rule, (form,) in _rewrites(prover, [expression], _LOG_ODDS):
        steps.append(Step.of(rule, form))
        forms.append(form)
    last = forms[-1]
    rewritten = [last] if last.variables and all(n.op != "diff" for n in walk(last)) else []
    best = shortest([*rewritten, closed_form(prover, last)])
    if best != last:
        with suppress(StuckError):
            if last.op == "update" and prover.forms.equal(last, wrapped := _via_log_odds(last)):
                steps.append(Step.of("a belief is the sigmoid of its log-odds", wrapped))
                steps += [Step.of(r, *form) for r, form in _rewrites(prover, [wrapped], _LOG_ODDS)]
        if steps[-1].text != to_text(best):
            steps.append(Step.of("collect terms and cancel", best))
    return best, steps


def closed_form(prover: Prover, expression: Node) -> Node:
    """The shortest reading of the normal form, as a quotient or through log-odds."""
    return shortest([prover.simplest(expression), *_from_log_odds(prover, expression)])


def rearrange(prover: Prover, equations: tuple[Relation, ...]) -> list[Step]:
    """The first steps in solving: equations between beliefs become equations in log-odds."""
    steps = []
    for equation in equations:
        pair = [equation.left, equation.right]
        if {side.op for side in pair} & {"update", "sigmoid"}:
            pair = [call("logit", side) for side in pair]
            if not _sound(prover, pair, pair):
                continue
            steps.append(
                Step.of("take the log-odds of both sides", Relation(pair[0], "=", pair[1]))
            )
        for rule, (left, right) in _rewrites(prover, pair, _LOG_ODDS):
            steps.append(Step.of(rule, Relation(left, "=", right)))
    return steps


def _via_log_odds(belief: Node) -> Node:
    pooled = _pooled("logit", Node.__add__)(call("logit", belief))
    assert pooled
    return call("sigmoid", pooled)


def _from_log_odds(prover: Prover, expression: Node) -> Iterator[Node]:
    """The expression as a sigmoid, an update or a logit, where it is one."""
    forms = prover.forms
    with suppress(StuckError):
        log_odds = call("logit", expression)
        forms.value(log_odds)
        yield call("sigmoid", prover.simplest(log_odds))
        odds = forms.value(call("odds", expression))
        if len(odds.top) == len(odds.bottom) == 1:
            (above, n), (below, d) = next(terms(odds.top)), next(terms(odds.bottom))
            used = degrees(odds.top * odds.bottom)
            if all(i % 2 == 0 and forms.atoms[i // 2].op == "logit" for i in used):
                beliefs = [forms.atoms[i // 2].args[0] for i, k in above[::-1] for _ in range(k)]
                beliefs += [ONE - forms.atoms[i // 2].args[0] for i, k in below for _ in range(k)]
                beliefs += [number(n) / number(n + d)] * (n != d)
                if len(beliefs) > 1:
                    yield call("update", *beliefs)
    with suppress(StuckError):
        yield call("logit", prover.simplest(call("sigmoid", expression)))


def _explain(prover: Prover, pair: list[Node], steps: list[Step], unfolding: bool) -> list[Step]:
    rules = {**_LOG_ODDS, **_DEFINITIONS} if unfolding else _LOG_ODDS
    for rule, rewritten in _rewrites(prover, pair, rules):
        pair = rewritten
        steps.append(Step.of(rule, Relation(pair[0], "=", pair[1])))
        if pair[0] == pair[1] or (rule in _LOG_ODDS and _is_linear(pair)):
            break
    if pair[0] != pair[1]:
        common = shortest([prover.simplest(pair[1]), pair[1]])
        steps.append(Step.of("collect terms and cancel", Relation(common, "=", common)))
    return steps


def _is_linear(pair: list[Node]) -> bool:
    """Nothing is left to rewrite: functions apply to variables and numbers only."""
    return all(
        node.op in ("add", "sub", "mul", "div", "neg", "var", "num")
        or (node.op in ("logit", "odds") and node.args[0].op == "var")
        for node in walk(*pair)
    )


def _rewrites(
    prover: Prover, forms: list[Node], rules: dict[str, Rule]
) -> Iterator[tuple[str, list[Node]]]:
    """Apply the first rule that changes something, again and again."""
    solved = {name: prover.simplest(variable(name)) for name in prover.solved}
    ordered: dict[str, Rule] = {
        "differentiate": lambda node: _differentiated(prover, node),
        "use the assumptions": lambda node: solved.get(node.name),
        **rules,
    }
    for _ in range(_MOST_STEPS):
        for name, rule in ordered.items():
            changed = [rewrite(form, rule) for form in forms]
            if changed != forms and _sound(prover, forms, changed):
                forms = [rewrite(form, _tidy) for form in changed]
                yield name, forms
                break
        else:
            return


def _differentiated(prover: Prover, node: Node) -> Node | None:
    """A derivative in closed form. An inner one keeps the variables that assumptions replace."""
    if node.op != "diff":
        return None
    with suppress(StuckError):
        return prover.unconstrained(node.args[1].name).simplest(node)
    return prover.simplest(node)


def _sound(prover: Prover, before: list[Node], after: list[Node]) -> bool:
    if sum(form.size for form in after) > _LARGEST_SHOWN:
        return False
    try:
        return all(prover.forms.equal(old, new) for old, new in zip(before, after, strict=True))
    except StuckError:
        return False
