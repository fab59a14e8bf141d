"""Forward-mode automatic differentiation, of functions of arrays or of a kernel's numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Stands for zero as the base of a power, whose derivatives would otherwise be 0 times infinity.
SMALLEST = 1e-30
# For each operand of z = function(x, y): dz, given that operand's change d.
RULES: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.negative: (lambda d, z, x: -d,),
    np.exp: (lambda d, z, x: d * z,),
    np.log: (lambda d, z, x: d / x,),
    np.sqrt: (lambda d, z, x: 0.5 * d / z,),
    np.add: (lambda d, z, x, y: d, lambda d, z, x, y: d),
    np.subtract: (lambda d, z, x, y: d, lambda d, z, x, y: -d),
    np.multiply: (lambda d, z, x, y: d * y, lambda d, z, x, y: d * x),
    np.divide: (lambda d, z, x, y: d * (1 / y), lambda d, z, x, y: -d * z * (1 / y)),
    np.minimum: (lambda d, z, x, y: d * (x <= y), lambda d, z, x, y: d * (x > y)),
    np.maximum: (lambda d, z, x, y: d * (x >= y), lambda d, z, x, y: d * (x < y)),
    np.power: (
        lambda d, z, x, y: d * y * z / np.maximum(x, SMALLEST),
        lambda d, z, x, y: d * z * np.log(np.maximum(x, SMALLEST)),
    ),
}


class Dual(NDArrayOperatorsMixin):
    """A value with its derivatives, by the index of each variable that it depends on."""

    def __init__(self, value: Any, slopes: dict[int, Any]) -> None:
        self.value, self.slopes = value, slopes

    def __array_ufunc__(self, function: np.ufunc, _: str, /, *operands: Any, **__: Any) -> Any:
        if function is np.power and isinstance(operands[1], int) and operands[1] == 2:
            return self * self
        values = [each.value if isinstance(each, Dual) else each for each in operands]
        result = Dual(function(*values), {})
        for operand, rule in zip(operands, RULES[function], strict=True):
            for j, slope in operand.slopes.items() if isinstance(operand, Dual) else ():
                term = rule(slope, result.value, *values)
                result.slopes[j] = result.slopes[j] + term if j in result.slopes else term
        return result


def differentiate(function: Callable[..., Any], values: Sequence[Any]) -> tuple[Any, list[Any]]:
    """`function(*values)`, and its derivative by each of them."""
    result = function(*(Dual(value, {j: 1.0}) for j, value in enumerate(values)))
    return result.value, [result.slopes[j] for j in range(len(values))]
