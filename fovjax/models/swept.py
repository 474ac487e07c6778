"""Lets the members of one compiled program differ in a model's setting, such as a dropout rate.

In that program the setting is an array. But models branch on their settings in Python, as Flax's
`Dropout` does on `rate == 0`, and an array has no value while it is traced. So the model is given a
`Swept`, which uses the array in arithmetic, and the members' known values in comparisons.
"""

import dataclasses
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Module = TypeVar("Module", bound=nn.Module)
Values = Mapping[str, Sequence[float]]  # For each setting, the values that the members have.


def _computing(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self.array, f"__{name}__")(*map(jnp.asarray, others))


def _comparing(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compared(self: "Swept", other: Any) -> Any:
        if isinstance(other, Swept) or not isinstance(other, int | float):
            return compare(self.array, other)
        if len(answers := {compare(value, other) for value in self.values}) > 1:
            raise TypeError("The members would take different branches.")
        return answers.pop()

    return compared


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False, frozen=True)
class Swept:
    """Stands in for a float setting in which the members of a sweep differ.

    Arithmetic gives the member's own value. A comparison with a number gives a Python bool if all
    members agree. Otherwise it raises an error, as does all else that needs one definite value.

    Attributes:
        array: The member's own value.
        values: The values of all members.
    """

    array: Float[Array, ""]
    values: tuple[float, ...] = dataclasses.field(metadata={"static": True})

    def as_if_above_zero(self) -> "Swept":
        """Return the same setting, which compares as if any value of 0 were just above it."""
        return Swept(self.array, tuple(value or sys.float_info.min for value in self.values))

    def __jax_array__(self) -> Float[Array, ""]:
        return self.array

    def __bool__(self) -> bool:
        return self != 0

    __class__ = property(lambda self: float)  # For `isinstance`.
    __array_ufunc__ = None  # NumPy's operators then defer to those below.
    __eq__, __ne__ = map(_comparing, (operator.eq, operator.ne))
    __lt__, __le__ = map(_comparing, (operator.lt, operator.le))
    __gt__, __ge__ = map(_comparing, (operator.gt, operator.ge))
    __add__, __radd__, __sub__, __rsub__ = map(_computing, ("add", "radd", "sub", "rsub"))
    __mul__, __rmul__, __pow__, __rpow__ = map(_computing, ("mul", "rmul", "pow", "rpow"))
    __truediv__, __rtruediv__, __neg__ = map(_computing, ("truediv", "rtruediv", "neg"))


def with_arrays(model: Module, values: Values, own: Mapping[str, Any]) -> Module:
    """Return the model for one member of a sweep, with a `Swept` for each setting that varies.

    Args:
        model: The model with the settings that all members share.
        values: For each setting that varies, the values of all members.
        own: This member's value of each, which may be traced.
    """
    swept: dict[str, Any] = {
        key: Swept(jnp.asarray(own[key]), tuple(values[key])) for key in values
    }
    return model.clone(**swept) if swept else model
