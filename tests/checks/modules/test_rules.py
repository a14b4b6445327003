"""No evaluation of an operation, in float32, float64 or exactly, leaves its enclosure."""

import copy
import math

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as f

from bpverify.checks.modules import arithmetic, forms, functions, sharing
from bpverify.checks.modules.forms import Basis
from bpverify.checks.modules.program import compile_graph
from bpverify.checks.modules.rules import RULES, UnsupportedError
from bpverify.models.capture.capture import record
from tests.modules import HandWritten

INPUTS, BOXES, POINTS = 3, 4, 16
CAUSAL = torch.ones(4, 4, dtype=torch.bool).tril()
WHOLE = torch.arange(8)[None]


def attend(x, **options):
    return f.scaled_dot_product_attention(x[None], x.flip(0)[None], x.roll(1, 1)[None], **options)


def overwritten(x, w):
    y = x * 1
    row = y[1]
    y[0] = WHOLE[0]
    row.mul_(2)
    return y + row


def huge_score(x, w):
    """The product with w leaves the score no slack, as if it were a mask."""
    score = (x[:1, :1] - 1) * 1e33
    return 0 * (score @ w[:1, :1]) + torch.cat([score, x[:1, :1]], 1).softmax(-1)


# Each gets x [4, 8], which is not linear in the inputs, and constants w [8, 8].
OPERATIONS = {
    "add": lambda x, w: torch.add(x, x.flip(1), alpha=3) + w[0] + 0.1,
    "sub": lambda x, w: (1 - x) - x[:1] - w[0],
    "neg": lambda x, w: -x,
    "mul": lambda x, w: x * x.flip(0) * w[1] * 0.3,
    "div": lambda x, w: x / (2 + x.flip(1).sigmoid()) / w[0] / 3,
    "div across zero": lambda x, w: 1 / x,
    "pow": lambda x, w: x**2 + x**3 + x**0 + x.exp() ** -1.5 + x.exp() ** 0.3 + 2**x,
    "roots": lambda x, w: x.exp().sqrt() + x.exp().rsqrt() + x.exp().reciprocal(),
    "softplus": lambda x, w: f.softplus(x) + f.softplus(x, 2, 1) + f.logsigmoid(x),
    "atanh": lambda x, w: (0.99 * x.tanh()).atanh(),
    "elu": lambda x, w: f.elu(x, 0.5) + f.selu(x),
    "log sums": lambda x, w: x.log_softmax(0) + x.logsumexp(1, True) + torch.logaddexp(x, w[0]),
    "folds": lambda x, w: x.prod(0) + x.amax(0) + x.amin(1, keepdim=True) + x[0, :3].prod(),
    "norms": lambda x, w: f.normalize(x, dim=1) + f.normalize(x, 1, 0),
    "indexing sums": lambda x, w: (
        w[:4].index_add(1, WHOLE[0] // 3, x, alpha=2) + x.scatter_add(0, WHOLE.expand(4, 8) % 3, x)
    ),
    "indexing extremes": lambda x, w: (
        torch.full_like(x[:3], -math.inf).scatter_reduce(
            0, torch.arange(32).view(4, 8) % 3, x, "amax"
        )
        + w[:3].scatter_reduce(1, WHOLE.expand(3, 8) // 3, x[:3], "amin", include_self=False)
    ),
    "running sums": lambda x, w: x.cumsum(0) + x.cumsum(-1),
    "sign": lambda x, w: x.sign() * x.flip(0).abs() + x.sgn(),
    "where": lambda x, w: x.where(x > 0.1, 0.2 * x) + torch.where(x <= x.flip(0), w[0], 2.0),
    "branch without a value": lambda x, w: torch.where(x >= 0.3, x.log(), x[0]),
    "truth as a number": lambda x, w: (x < w[0]).type_as(x) + (x != 0) * x + (x == 1).T.T * w[1],
    "logic": lambda x, w: x.masked_fill(((x > 0) & ~(x > 1) | (WHOLE == 2)).flip(0), 3.0),
    "numbers as truths": lambda x, w: (
        x * (x > 0).masked_fill(WHOLE < 3, -1e9) + f.pad(x[:, 1:] > 0, (1, 0), value=2)
    ),
    "any and all": lambda x, w: x.where((x > 1).any(0) & (x > -2).all(-1, keepdim=True), -x),
    "scores masked by size": lambda x, w: torch.cat(
        [x.masked_fill(x < -1.5, -math.inf), w[:4]], 1
    ).softmax(-1),
    "isnan": lambda x, w: (
        torch.where(x.isnan() | x.isinf() | x.isneginf(), 0.0, x) + x.nan_to_num()
    ),
    "batch norm": lambda x, w: (
        f.batch_norm(x, w[0], w[1] ** 2, w[2], w[3])
        + f.batch_norm(x[None] + 300, w[0, :4] + 300, w[1, :4].abs())[0]
    ),
    "gru cell": lambda x, w: torch.gru_cell(x, x.flip(0), w.repeat(3, 1), w.T.repeat(3, 1)),
    "lstm cell": lambda x, w: sum(torch.lstm_cell(x, (x, -x), w.repeat(4, 1), w.T.repeat(4, 1))),
    "idle rows": lambda x, w: f.layer_norm(f.linear(x, w).relu() + x, (8,))[1::2, :3].sigmoid(),
    "exp": lambda x, w: x.exp(),
    "log": lambda x, w: (x * x + 0.1).log() + x.exp().log1p(),
    "logit": lambda x, w: x.sigmoid().logit() + x.logit(1e-3),
    "sigmoid": lambda x, w: x.sigmoid(),
    "tanh": lambda x, w: x.tanh(),
    "erf": lambda x, w: x.erf(),
    "waves": lambda x, w: x.sin() + x.cos(),
    "silu": lambda x, w: f.silu(x),
    "gelu": lambda x, w: f.gelu(x),
    "gelu tanh": lambda x, w: f.gelu(x, approximate="tanh"),
    "relu": lambda x, w: x.relu(),
    "relu in place": lambda x, w: (x + 1).relu_(),
    "leaky": lambda x, w: f.leaky_relu(x, 0.2),
    "abs": lambda x, w: x.abs(),
    "extremes": lambda x, w: x.maximum(x.flip(0)) + x.minimum(w[0]),
    "clamps": lambda x, w: x.clamp(-0.3, 0.5) + x.clamp_min(0.1) + x.clamp_max(0) + f.hardtanh(x),
    "sums": lambda x, w: x.sum(0) + x.mean(1, keepdim=True) + x.sum() + x.mean((0, 1)),
    "variance": lambda x, w: x.var(-1, keepdim=True) + x.var(0, unbiased=False) + x.var(),
    "linear": lambda x, w: f.linear(x, w, w[0]) + f.linear(x, x.repeat(2, 1), x[0]),
    "matmul": lambda x, w: (x @ w) @ x.T + (w[:4] @ x.T) + x.T[:4] @ x[:, :4],
    "vectors": lambda x, w: x.mv(w[0]) + x[0].dot(x[1]) + x[0] @ x.T + x.mm(x.T)[0],
    "addmm": lambda x, w: torch.addmm(x, x, w, beta=0.5, alpha=2),
    "batched": lambda x, w: torch.baddbmm(w[:2, :2], v := x.view(2, 2, 8), v.mT) + v.bmm(v.mT),
    "einsum": lambda x, w: torch.einsum("id,de,je->ij", x, w, x),
    "softmax": lambda x, w: x.softmax(-1) + (5 * x).softmax(0),
    "filled mask": lambda x, w: (x @ x.T).masked_fill(~CAUSAL, -math.inf).softmax(-1) @ x,
    "finite mask": lambda x, w: ((x @ x.T) + ~CAUSAL * -1e9).softmax(-1),
    "least mask": lambda x, w: (x @ x.T).where(CAUSAL, torch.finfo(torch.float32).min).softmax(-1),
    "attention": lambda x, w: attend(x),
    "causal": lambda x, w: attend(x, is_causal=True, scale=0.7),
    "boolean mask": lambda x, w: attend(x, attn_mask=CAUSAL),
    "additive mask": lambda x, w: attend(x, attn_mask=w[:4, :4].where(CAUSAL, -math.inf)),
    "layer norm": lambda x, w: f.layer_norm(x, (8,), w[0], w[1]) + f.layer_norm(x, (4, 8)),
    "layer norm far from zero": lambda x, w: f.layer_norm(x + 300, (8,)),
    "layer norm of equals": lambda x, w: f.layer_norm(x[:, :1].expand(4, 8), (8,)),
    "rms norm": lambda x, w: f.rms_norm(x, (8,), w[0], 1e-6),
    "dropout": lambda x, w: f.dropout(x, 0.5, training=False),
    "moves": lambda x, w: torch.cat([*x.split([3, 5], 1)[::-1], w[:4]], 1).T.reshape(8, 8).tril(),
    "picks": lambda x, w: f.pad(torch.stack(x.unbind(1))[[1, 1, 5], ::2], (1, 0), value=0.1),
    "whole numbers": lambda x, w: (
        torch.cat([x, WHOLE, WHOLE > 3]).sum(0)
        + x.where(WHOLE > 3, WHOLE)
        + x.masked_fill(WHOLE < 2, torch.tensor(3))
    ),
    "cast constants": lambda x, w: x @ WHOLE.type_as(x).T,
    "written through views": overwritten,
    "factors that underflow": lambda x, w: torch.cat([x * 1e36 / 1e39, x * 1e36 * 1e-46]),
    "products that underflow": lambda x, w: (x * 1e-25) * (x * 1e-25) * 1e25 * 1e25,
    "layer norm of one value": lambda x, w: f.layer_norm(x * (WHOLE == 0), (8,), eps=0.1),
    "embedding": lambda x, w: (
        f.embedding(torch.tensor([3, 0]), x) + f.embedding(torch.arange(2), w)
    ),
}


class Applied(nn.Module):
    def __init__(self, operation):
        super().__init__()
        self.operation = operation
        self.first, self.second = nn.Linear(INPUTS, 32), nn.Linear(INPUTS, 32)
        self.w = nn.Parameter(torch.randn(8, 8))

    def forward(self, reals, choices):
        x = self.first(reals) + self.second(reals).relu() * reals[:, :1]
        return self.operation(x.view(4, 8), self.w)


class Whole(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.embed = body, nn.Linear(INPUTS, 24)

    def forward(self, reals, choices):
        return self.body(self.embed(reals).view(1, 3, 8))


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


def stock(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


MODELS = {
    "pre-norm": lambda: stock(norm_first=True),
    "post-norm gelu": lambda: stock(activation="gelu"),
    "gru": lambda: Recurrent(nn.GRU(8, 6, batch_first=True)),
    "hand-written": lambda: HandWritten(width=8),
}
NONE = torch.zeros(1, 0, dtype=torch.long)


def captured(module, dtype=torch.float32):
    inputs = torch.rand(1, INPUTS, dtype=dtype), NONE
    return compile_graph(record(module.eval(), inputs, RULES.keys()), "")


@torch.no_grad()
def escapes(module, program, seed, width, spread):
    """The most by which a run leaves its box's form, and the share of forms that are finite.

    The form is evaluated at each point, which is far stricter than its range.
    """
    generator = torch.Generator().manual_seed(seed)
    centre = spread * torch.randn(BOXES, INPUTS, generator=generator).double()
    basis = Basis(INPUTS, BOXES, program.inputs[0].dtype, torch.device("cpu"), traced=True)
    variables = basis.variables(centre - width / 2, centre + width / 2)
    origin, radius = variables.centre.double(), variables.slopes.sum(0).double()
    form = program.run(variables, NONE[0])
    unit = (torch.rand(POINTS, BOXES, INPUTS, generator=generator).double() * 3 - 1.5).clamp(-1, 1)
    points = centre + unit * width / 2
    xi = ((points - origin) / radius).nan_to_num(0.0)
    orders = torch.tensor(forms.degrees(INPUTS, basis.order))
    monomials = torch.special.chebyshev_polynomial_t(xi[..., None, :], orders).prod(-1)
    terms = form.terms.double().flatten(2) if form.shape else form.terms.double()[..., None]
    polynomial = torch.einsum("pbt,tbe->pbe", monomials, terms[: basis.polynomial])
    allowed = form.tightened().slack.double().reshape(BOXES, -1)  # forwards, or back if less
    finite = form.tightened().size.isfinite().reshape(BOXES, -1)
    worst = -math.inf
    for dtype in {basis.dtype, torch.float64}:
        run = copy.deepcopy(module).to(dtype)
        flat = points[: POINTS if width else 1].flatten(0, 1)[:, None].to(dtype)
        values = torch.stack([run(each, NONE) for each in flat]).view(-1, *polynomial.shape[1:])
        over = ((values - polynomial).abs() - allowed).nan_to_num(math.inf, math.inf)
        worst = max(worst, over.where(finite, -math.inf).max().item())
    return worst, finite.double().mean().item()


def check_enclosed(module, examples, dtype=torch.float32):
    program = captured(module.to(dtype), dtype)

    @settings(max_examples=examples, database=None)
    @given(st.integers(0, 999), st.floats(-5, 1.5), st.sampled_from([0.1, 1, 4]))
    def enclosed(seed, log_width, spread):
        assert escapes(module, program, seed, 10**log_width, spread)[0] <= 0

    enclosed()
    for width in (0.0, 0.3, 30.0):
        assert escapes(module, program, 0, width, 1)[0] <= 0
    worst, finite = escapes(module, program, 1, 1e-3, 0.5)
    assert worst <= 0
    assert finite > 0.9, "a bound of infinity encloses anything"


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_rule_encloses_its_operation(name):
    torch.manual_seed(0)
    check_enclosed(Applied(OPERATIONS[name]), 4)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"finite mask"}))
def test_a_rule_encloses_its_operation_in_float64(name):
    torch.manual_seed(0)
    check_enclosed(Applied(OPERATIONS[name]), 2, torch.float64)


@pytest.mark.parametrize("name", ["exp", "log", "sigmoid", "tanh", "erf", "sin", "silu", "gelu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_enclosure_at_a_point_holds_the_exact_value_and_is_narrow(name, dtype):
    x = torch.logspace(-30, 1.5, 60, dtype=dtype)
    basis = Basis(1, 1, dtype, torch.device("cpu"))
    lo, hi = (end[0].tolist() for end in getattr(functions, name)(basis.exactly(x)).range())
    with mpmath.workdps(50):
        for point, low, high in zip(x.tolist(), lo, hi, strict=True):
            exact = EXACT[name](mpmath.mpf(point))
            assert low <= exact <= high
            assert high - low < 1000 * torch.finfo(dtype).eps * max(abs(exact), point, 1)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("tanh", lambda x: 1 - 2 / ((2 * x).exp() + 1)), ("erf", lambda x: x.erf() + 4e-7)],
)
def test_kernels_that_err_absolutely_near_zero_are_enclosed(name, kernel):
    x = torch.logspace(-12, 0, 200)
    lo, hi = getattr(functions, name)(Basis(1, 1, torch.float32, x.device).exactly(x)).range()
    assert ((lo <= kernel(x)) & (kernel(x) <= hi)).all()


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_a_whole_random_model_is_enclosed(name, order, monkeypatch):
    monkeypatch.setattr(Basis, "order", order)
    torch.manual_seed(len(name))
    check_enclosed(Whole(MODELS[name]()), 4)


@pytest.mark.parametrize(
    "limits",
    [{"_FEW": 0, "_FOR_EACH_ELEMENT": 0}, {"_WIDEST": 2, "_MOST": 4}, {"_MOST_APART": 0}],
    ids=["compressed", "dropped", "never apart"],
)
def test_symbols_may_be_made_fewer(limits, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(sharing, name, limit)
    torch.manual_seed(0)
    check_enclosed(Whole(stock(norm_first=True)), 3)


def test_a_linear_map_may_add_in_its_worst_order():
    terms = torch.tensor([1.0] + [2**-24] * 499)
    basis = Basis(1, 1, torch.float32, torch.device("cpu"))
    lo, hi = arithmetic.linear(basis.exactly(terms), torch.ones(500, 1)).range()
    assert lo <= sum(terms) < terms.double().sum() <= hi


@pytest.mark.parametrize(
    "operation",
    [
        lambda x, w: x.div(2, rounding_mode="floor"),
        lambda x, w: attend(x, dropout_p=0.1),
        lambda x, w: x.index_put((torch.tensor([0, 0]),), x[1], accumulate=True),
    ],
)
def test_an_option_that_changes_the_function_is_unsupported(operation):
    module = Applied(operation)
    with pytest.raises(UnsupportedError):
        escapes(module, captured(module), 0, 1.0, 1)


def test_a_very_negative_score_that_varies_is_no_mask():
    torch.manual_seed(0)
    module = Applied(huge_score)
    assert escapes(module, captured(module), 1, 3.0, 1)[0] <= 0


@pytest.mark.parametrize("mask", [-math.inf, -1e31])
def test_a_finite_mask_is_not_taken_for_minus_infinity(mask):
    hidden = torch.where(WHOLE < 3, mask, 0.0)
    module = Applied(lambda x, w: torch.where((x + hidden).isneginf(), 5.0, x))
    assert escapes(module, captured(module), 1, 0.1, 1)[0] <= 0


def test_a_finite_mask_may_be_the_largest():
    def largest(x, w):
        scores = (x[:1] * 1e31 - 1e34).masked_fill(WHOLE % 2 == 0, -(2.0**100))
        return w[:1, :4].scatter_reduce(1, WHOLE // 2, scores, "amax", include_self=False)

    module = Applied(largest)
    assert escapes(module, captured(module), 1, 0.1, 1)[0] <= 0


def test_a_default_epsilon_is_that_of_the_graphs_type_and_not_the_forms():
    """A reference runs in float64, beside a model in float32."""
    module = Applied(lambda x, w: f.rms_norm(x * 1e-4, (8,))).double()
    point = torch.ones(1, INPUTS, dtype=torch.float64)
    reals = Basis(INPUTS, 1, torch.float32, point.device).variables(point, point)
    lo, hi = captured(module, torch.float64).run(reals, NONE[0]).range()
    assert ((lo <= module(point, NONE)) & (module(point, NONE) <= hi)).all()


def test_a_rule_that_gives_another_shape_is_not_believed(monkeypatch):
    monkeypatch.setitem(RULES, "aten.tanh", lambda x: x.reshaped((8, 4)))
    module = Applied(lambda x, w: x.tanh())
    with pytest.raises(UnsupportedError, match=r"aten\.tanh.*shape"):
        escapes(module, captured(module), 0, 1.0, 1)


def test_the_harness_catches_a_rule_that_drops_its_remainder(monkeypatch):
    monkeypatch.setitem(RULES, "aten.tanh", functions.Smooth(torch.tanh, lambda lo, hi: 0 * lo))
    module = Applied(lambda x, w: x.tanh())
    module.second.weight.data.zero_()
    assert escapes(module, captured(module), 0, 2.0, 1)[0] > 0


def test_all_unsupported_operations_are_named_at_once():
    with pytest.raises(UnsupportedError, match=r"aten\.cumprod.*aten\.floor"):
        captured(Applied(lambda x, w: x.floor().cumprod(0)))


def gelu_tanh(x):
    return x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))) / 2


EXACT = {
    "exp": mpmath.exp,
    "log": mpmath.log,
    "sigmoid": mpmath.sigmoid,
    "tanh": mpmath.tanh,
    "erf": mpmath.erf,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
    "silu": lambda x: x * mpmath.sigmoid(x),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "gelu_tanh": gelu_tanh,
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "atanh": mpmath.atanh,
}


@pytest.mark.parametrize("name", EXACT)
def test_third_derivatives_and_dips_are_bounded_as_stated(name):
    smooth, exact = getattr(functions, name), EXACT[name]
    grid = torch.arange(0.01 if name == "log" else -12, 12, 0.09, dtype=torch.float64)
    grid = grid / 12.01 if name == "atanh" else grid
    with mpmath.workdps(40):
        third = [abs(float(mpmath.diff(exact, mpmath.mpf(x), 3))) for x in grid.tolist()]
        values = grid.new_tensor([float(exact(x)) for x in grid.tolist()])
    assert (grid.new_tensor(third) <= smooth.third(grid, grid) * (1 + 1e-12)).all()
    assert torch.allclose(smooth.value(grid), values, rtol=1e-12, atol=1e-14)
    if smooth.dip is not None:
        assert (values.cummax(0).values - values).max() <= smooth.dip
