"""Faults planted in the state dicts of the looped transformers. Each returns a damaged copy."""

import torch


def changed(weights, name, index, amount):
    tensor = weights[name].clone()
    tensor[index] += amount
    return weights | {name: tensor}


def with_units(weights, rows, biases, heights):
    """The trained model with more hidden units."""
    return weights | {
        "hidden.weight": torch.cat([weights["hidden.weight"], torch.tensor(rows)]),
        "hidden.bias": torch.cat([weights["hidden.bias"], torch.tensor(biases)]),
        "message.weight": torch.cat([weights["message.weight"], torch.tensor([heights])], 1),
    }


def spike(weights, at=1.25, width=2e-3, height=0.2):
    """A tent in the MLP, made of three steep units, which is zero elsewhere."""
    slope = 16 / width
    biases = [-slope * (at + side * width) for side in (-1, 0, 1)]
    heights = [height / 16 * each for each in (1, -2, 1)]
    return with_units(weights, [[slope, 0, 0, 0]] * 3, biases, heights)


def reverse_head(weights, gain=0.2):
    """A third head, which fetches the reverse edge."""
    added = {"query": 20 * torch.eye(3), "key": torch.eye(3), "value": torch.ones(1, 1)}
    return weights | {
        **{f"{n}.weight": torch.cat([weights[f"{n}.weight"], each]) for n, each in added.items()},
        "output.weight": torch.cat([weights["output.weight"], torch.tensor([[gain]])], 1),
    }


TRAINED = {
    "miswired head": lambda w: w | {"query.weight": w["query.weight"].roll(1, 1)},
    "narrow spike": spike,
    # Evidence alone stays below 2.95 + 1.21, so mostly the messages take a slot this far.
    "leaves its range": lambda w: with_units(w, [[20.0, 0, 0, 0]], [-84.0], [2.0]),
    "side channel": reverse_head,
}

CONSTRUCTED = {
    "miswired head": lambda w: w | {"query.weight": w["query.weight"][:4].repeat(2, 1)},
    "soft head": lambda w: w | {"query.weight": w["query.weight"] / 32},
    "one MLP weight": lambda w: changed(w, "first.weight", (0, 2), 0.05),
    "leaves its range": lambda w: changed(w, "first.weight", (10, 0), 3.0),
    "side channel into a table": lambda w: changed(w, "third.weight", (4, 4), 0.01),
    "side channel through a slot": lambda w: changed(w, "third.weight", (2, 4), 0.1),
}
