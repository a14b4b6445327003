"""Layers with known properties, and an evaluation that shares no code with the product."""

import itertools

import numpy as np
import torch

import bpverify
from bpverify.checks.verify.request import Request


def load_subject(source, key=None):
    return Request(key=key).subject(source)


def constructed(tokens=8, dtype=torch.float32, **options):
    weights = bpverify.construct(tokens, **options).module.state_dict()
    return {name: tensor.to(dtype).clone() for name, tensor in weights.items()}


def one_hot(tokens, sharpness=30.0, dtype=torch.float32):
    """An exact layer on the basis: position, two pointers, belief, two scratch slots."""
    n, eye = tokens, torch.eye(3 * tokens + 3, dtype=dtype)
    position, first, second = eye[:n], eye[n : 2 * n], eye[2 * n : 3 * n]
    belief, scratch = eye[3 * n], eye[3 * n + 1 :]
    return {
        "embed.belief": belief.clone(),
        "embed.position": position.clone(),
        "embed.pointer": torch.stack([first, second]),
        "attn.query": sharpness * torch.stack([first, second]),
        "attn.key": torch.stack([position, position]),
        "attn.value": scratch[:, :, None] * belief,
        "ffn.read": scratch.clone(),
        "ffn.read_bias": torch.zeros(2, dtype=dtype),
        "ffn.weight": torch.ones(2, dtype=dtype),
        "ffn.bias": torch.zeros(1, dtype=dtype),
    }


def mixed_head(tokens, dtype=torch.float32):
    """Head 0 averages both targets, head 1 copies the first, and a slot reads 2·h0 − h1."""
    weights = one_hot(tokens, dtype=dtype)
    first, second = weights["attn.query"].clone()
    weights["attn.query"] = torch.stack([first + second, first])
    average, copy = weights["ffn.read"].clone()
    weights["ffn.read"] = torch.stack([copy, 2 * average - copy])
    return weights


def with_key_conspiracy(tokens, boost):
    """Exact but for one query state, and then only if a key and the target are wired just so.

    `boost` is what each of those seven coordinates adds to the wrong key's score.
    """
    n, weights = tokens, one_hot(tokens, sharpness=1.0)
    query, key = torch.zeros(2, 2, n + 4, 3 * n + 3)
    query[:, :n], key[:, :n] = weights["attn.query"] * 5.5 * boost, weights["attn.key"]
    query[0, n, [1, n + 2, 2 * n + 3]] = boost / 3  # token 1, pointing to 2 and 3
    key[0, n, [5, n + 6, 2 * n + 7]] = 1  # lifts token 5 when it points to 6 and 7
    key[0, n, [n + 4, 2 * n]] = -1.4  # and sinks any key that points to 4 and 0
    return weights | {"attn.query": query, "attn.key": key}


def numpy_layer(weights, beliefs, pointers):
    """The layer's formula in extended precision, for beliefs [b, n] and pointers [b, n, 2]."""
    w = {name: each.double().numpy().astype(np.longdouble) for name, each in weights.items()}
    m, p = np.asarray(beliefs, dtype=np.longdouble), np.asarray(pointers)
    x = m[..., None] * w["embed.belief"] + w["embed.position"]
    x = x + w["embed.pointer"][0][p[..., 0]] + w["embed.pointer"][1][p[..., 1]]
    y = x
    for h in range(2):
        scores = (x @ w["attn.query"][h].T) @ (x @ w["attn.key"][h].T).swapaxes(1, 2)
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        y = y + (attention / attention.sum(-1, keepdims=True)) @ x @ w["attn.value"][h].T
    u = np.clip(y @ w["ffn.read"].T + w["ffn.read_bias"], 1e-6, 1 - 1e-6)
    return 1 / (1 + np.exp(-(np.log(u / (1 - u)) @ w["ffn.weight"] + w["ffn.bias"])))


def numpy_reference(beliefs, pointers):
    m, p = np.asarray(beliefs, dtype=np.longdouble), np.asarray(pointers)
    a, b = (np.take_along_axis(m, p[..., k], 1) for k in range(2))
    return a * b / (a * b + (1 - a) * (1 - b))


def numpy_errors(weights, beliefs, pointers):
    output = numpy_layer(weights, beliefs, pointers)
    return np.abs(output - numpy_reference(beliefs, pointers)).astype(float)


def replayed_error(weights, case):
    return numpy_errors(weights, [case.inputs["beliefs"]], [case.inputs["pointers"]]).max()


def every_input(tokens, grid):
    """All wirings, each with all beliefs on a grid."""
    beliefs = np.array(list(itertools.product(np.linspace(0.05, 0.95, grid), repeat=tokens)))
    wirings = np.array(list(itertools.product(range(tokens), repeat=2 * tokens)))
    pointers = wirings.reshape(-1, tokens, 2).repeat(len(beliefs), 0)
    return np.tile(beliefs, (len(wirings), 1)), pointers


def perturbed(weights, scale, seed):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: each + scale * torch.randn(each.shape, generator=generator, dtype=each.dtype)
        for name, each in weights.items()
    }
