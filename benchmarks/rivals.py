"""SymPy and Z3 on a statement of `derive`, each with the encoding that suits it."""

import multiprocessing
import operator
import os
import signal
import sys
from collections.abc import Callable
from functools import cache

import sympy
import z3

from bpverify.bridge.expressions.definitions import unfold, without_derivatives
from bpverify.bridge.expressions.symbolic import to_sympy
from bpverify.bridge.expressions.tree import Node, Relation
from bpverify.checks.derive.request import Request, read_request

CPU_SECONDS = float(os.environ.get("RIVAL_SECONDS", 3))
_VERDICTS = ("proved", "undecided", "refuted")
_COMPARE = {"=": operator.eq, "<": operator.lt, "<=": operator.le}


def within_limit(rival: Callable[[Request], str], statement: str) -> str:
    """The rival's verdict, from a process that is stopped when its time is up."""

    def run() -> None:
        request = read_request(statement, (), (), ())
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        sys.exit(_VERDICTS.index(rival(request)))  # an exception gives 1, which is undecided

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    return _VERDICTS[child.exitcode] if child.exitcode in (0, 2) else "undecided"


def by_sympy(request: Request) -> str:
    """The sign of the simplified gap. A probability is t / (1 + t) for a positive t."""
    domain, (goal,) = request.domain, request.goals
    odds = {name: sympy.Symbol(name, positive=True) for name in domain.variables - domain.real}
    beliefs = {name: t / (1 + t) for name, t in odds.items()}

    def gap(relation: Relation) -> sympy.Expr:
        return to_sympy(without_derivatives(relation.right - relation.left), beliefs)

    test = {"=": sympy.Q.zero, "<": sympy.Q.positive, "<=": sympy.Q.nonnegative}
    given = sympy.And(*(test[each.op](gap(each)) for each in domain.assumptions))
    simplified = sympy.factor(sympy.simplify(gap(goal)))
    holds = {"=": simplified.is_zero, "<": simplified.is_positive, "<=": simplified.is_nonnegative}
    answer = holds[goal.op]
    if answer is None and domain.assumptions:
        answer = sympy.ask(test[goal.op](simplified), given)
    return {True: "proved", False: "refuted", None: "undecided"}[answer]


def by_z3(request: Request) -> str:
    """Z3 has no exp or log. Each gets a variable, with positivity, a tangent and monotony.

    So a model refutes only a statement that has neither function.
    """
    solver, pairs = z3.Solver(), []

    def exponential(power: z3.ArithRef, value: z3.ArithRef) -> None:
        solver.add(value > 0, value >= 1 + power, (power < 0) == (value < 1))
        solver.add((power == 0) == (value == 1))
        for other, its in pairs:
            solver.add((power < other) == (value < its), (power == other) == (value == its))
            solver.add((power == -other) == (value * its == 1))
        pairs.append((power, value))

    @cache
    def term(node: Node) -> z3.ArithRef:
        if not node.args:
            return z3.Real(node.name) if node.name else z3.RealVal(str(node.value))
        if meaning := without_derivatives(node) if node.op == "diff" else unfold(node):
            return term(meaning)
        x, y = term(node.args[0]), term(node.args[-1])
        if node.op in ("exp", "log"):
            fresh = z3.FreshReal()
            exponential(*((x, fresh) if node.op == "exp" else (fresh, x)))
            return fresh
        if node.op == "pow":
            return z3.Product(z3.RealVal(1), *[x] * int(node.args[1].value))
        corners = {"abs": (x < 0, -x, x), "min": (x < y, x, y), "max": (x < y, y, x)}
        if node.op in corners:
            return z3.If(*corners[node.op])
        return {"add": x + y, "sub": x - y, "mul": x * y, "div": x / y, "neg": -x}[node.op]

    def holds(relation: Relation) -> z3.BoolRef:
        return _COMPARE[relation.op](term(relation.left), term(relation.right))

    for name in request.domain.variables - request.domain.real:
        solver.add(z3.Real(name) > 0, z3.Real(name) < 1)
    solver.add(*map(holds, request.domain.assumptions), z3.Not(holds(request.goals[0])))
    answer = solver.check()
    if answer == z3.sat and not pairs:
        return "refuted"
    return "proved" if answer == z3.unsat else "undecided"
