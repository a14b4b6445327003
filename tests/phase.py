"""Attention written directly on complex tensors, to compare `PhaseAttention` with."""

import torch

GATES = {
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "clamped": lambda s: s.clamp(0, 1),
    "cubic": lambda s: s + s**3 / 6,
}


def direct(module, x, padding=None, causal=False):
    """The article's equations with the module's weights, holding every score at once."""
    cell, heads, (_, tokens, width) = module.cell, module.heads, x.shape
    d = width // heads

    def project(linear, z, part="-"):
        out = z @ (torch.view_as_complex(linear.weight) if cell.complex else linear.weight).T
        return out.real + 0j if part in cell.real else out

    def norm(z):
        return ((z * z.conj()).real.sum(-1, keepdim=True) + 1e-8).sqrt()

    def rope(z):
        pairs = z if cell.complex else torch.complex(z[..., ::2], z[..., 1::2])
        rates = 10_000 ** -(
            torch.arange(pairs.shape[-1], device=z.device).double() / pairs.shape[-1]
        )
        return pairs * torch.exp(1j * torch.arange(tokens, device=z.device)[:, None] * rates).to(
            pairs.dtype
        )

    q, k, v = (
        project(linear, x, part).unflatten(-1, (heads, d)).transpose(1, 2)
        for linear, part in ((module.query, "q"), (module.key, "k"), (module.value, "v"))
    )
    if cell.normalise:
        q, k = q / norm(q), k / norm(k)
    scale = 1 if cell.gate == "screen" else d ** (0.5 if cell.normalise else -0.5)
    scores = (rope(q * scale).conj() @ rope(k).mT).real
    hidden = torch.ones(tokens, tokens, dtype=torch.bool).triu(1) if causal else None
    if padding is not None:
        hidden = padding[:, None, None] | (False if hidden is None else hidden)
    if cell.gate == "softmax":
        weights = (scores if hidden is None else scores.masked_fill(hidden, -1e30)).softmax(-1)
    elif cell.gate == "screen":
        r = 1 + module.sharpness.exp()[:, None, None]
        weights = r**2 * (scores - (1 - 1 / r)).relu() ** 2
    else:
        weights = GATES[cell.gate](scores + module.bias[:, None, None])
    if hidden is not None:
        weights = weights * ~hidden
    summed = weights.to(v.dtype) @ v
    if cell.gate == "screen":
        summed = summed * norm(summed).tanh() / norm(summed)
    merged = summed.transpose(1, 2).flatten(2)
    if cell.gate == "screen":
        merged = merged * module.output_gate(x)
    return project(module.output, merged, "o")


def results(module, forward, x):
    """The output, and the gradients of the input and of every weight."""
    x = x.detach().requires_grad_()
    output = forward(x)
    direction = torch.randn(output.shape, dtype=x.dtype, generator=torch.Generator().manual_seed(1))
    return output.detach(), *torch.autograd.grad(output, [x, *module.parameters()], direction)
