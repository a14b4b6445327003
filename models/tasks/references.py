"""What a model's outputs should be. Every reference is evaluated in float64."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.resumable import fingerprint
from bpverify.models.capture.modes import InFloat64
from bpverify.models.expressions import evaluate
from bpverify.models.files.user_code import blamed_on

Encoding = Callable[[Tensor, Tensor], Tensor | tuple[Tensor, ...]]


def arguments(encode: Encoding, reals: Tensor, choices: Tensor) -> tuple[Tensor, ...]:
    """What a model is called with."""
    encoded = encode(reals, choices)
    return encoded if isinstance(encoded, tuple) else (encoded,)


class Reference(ABC):
    """Maps reals and choices to the right values [batch, judged output]."""

    @abstractmethod
    def __call__(self, reals: Tensor, choices: Tensor) -> Tensor: ...

    @property
    def judged(self) -> Sequence[int] | None:
        """Indices into one input's flattened output. None for all of them."""
        return None

    @property
    def has_formulas(self) -> bool:
        """Whether `as_formulas` can write it down."""
        return False

    def as_formulas(self) -> "Formulas":
        """The same function in SymPy."""
        raise NotImplementedError

    def fingerprint(self) -> str | None:
        """A hash of the function, if it is data."""
        return None


@dataclass(frozen=True)
class Formulas(Reference):
    """SymPy expressions, in symbols called `names`: the real inputs, then the discrete ones."""

    names: Sequence[str]
    expressions: Mapping[int, sympy.Expr]

    def __call__(self, reals: Tensor, choices: Tensor) -> Tensor:
        columns = torch.cat([reals, choices.to(reals)], 1).unbind(1)
        named = dict(zip(self.names, columns, strict=True))
        zero = reals.new_zeros(len(reals))
        values = [
            zero + evaluate(each, {symbol: named[symbol.name] for symbol in each.free_symbols})
            for each in self.expressions.values()
        ]
        return torch.stack(values, 1)

    @property
    def judged(self) -> Sequence[int]:
        """Those that have a formula."""
        return [*self.expressions]

    @property
    def has_formulas(self) -> bool:
        """It is nothing else."""
        return True

    def as_formulas(self) -> "Formulas":
        """Itself."""
        return self

    def fingerprint(self) -> str:
        """Of the formulas' trees."""
        return fingerprint(self.names, sympy.srepr([*self.expressions.items()]))


class Code(nn.Module, Reference):
    """A torch callable that takes the model's own arguments, and gives what it should return."""

    def __init__(self, function: Callable[..., Any], encode: Encoding) -> None:
        super().__init__()
        self.function, self.encode = function, encode

    def forward(self, reals: Tensor, choices: Tensor) -> Tensor:
        """Whatever types the code names, it runs in float64."""
        with blamed_on("the reference"), InFloat64():
            values = self.function(*arguments(self.encode, reals.clone(), choices.clone()))
            if not isinstance(values, Tensor) or values.shape[:1] != reals.shape[:1]:
                found = [*values.shape] if isinstance(values, Tensor) else type(values).__name__
                raise InputError(f"the reference returned {found}, and not a row for each input")
            return values.reshape(len(reals), -1).double()
