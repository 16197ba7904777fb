"""Lets a fused form stand in for a block's equations, for as long as they are the tested ones.

Each check is made at each call, so a hook, a new submodule or an edit takes effect at once.
"""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import CodeType
from typing import Any, cast

from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

from simba.ops.dispatch import activation_dtype
from simba.ops.shifts import kernels_for

# A digest of the code that each fast path computes. After an edit the equations themselves run.
# To fuse them again, change `fused.py` to match; `tests/test_fusing.py` prints the new digests.
TESTED = {
    "BatchNorm.forward": "01af1ea3",
    "CausalConv.forward": "f8087d2f",
    "IntermediateMamba.add_normalised": "31242497",
    "IntermediateMamba.forward": "0ce4f44b",
    "Layer.decode": "30b32f5f",
    "Layer.forward": "d3610a6c",
    "Layer.output": "e8cc4e41",
    "LearntShift.forward": "e3050275",
    "Mamba.branches": "56f5e3fd",
    "Mamba.forward": "984bc1f6",
    "PartitionGate.forward": "b24ff59b",
    "Pointwise.forward": "291913e8",
    "Projection.forward": "a05df34f",
    "ShiftGcnLayer.forward": "eb7975e8",
    "Shortcut.forward": "aab95b54",
    "SpatialShift.forward": "771a5134",
    "TemporalShift.forward": "535c9723",
}


def digest(code: CodeType) -> str:
    """Comments and line breaks do not count."""
    source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def _identify(equations: Any) -> str | None:
    name = getattr(equations, "__qualname__", None)
    if name in TESTED and equations.__module__.startswith("simba."):
        with suppress(OSError):  # With no source to read, nothing vouches for it.
            return name if digest(equations.__code__) == TESTED[name] else None
    return None


# By a function's id, with the function and its code, since a notebook may reload that in place.
_names: dict[int, tuple[Any, Any, Any, str | None]] = {}


def tested_name(function: Any) -> str | None:
    known = _names.get(id(function))
    if known is None or getattr(known[1], "__code__", None) is not known[2]:
        equations = getattr(function, "equations", function)
        code = getattr(equations, "__code__", None)
        known = _names[id(function)] = function, equations, code, _identify(equations)
    return known[3]


def is_unhooked(module: nn.Module) -> bool:
    """Whether calling it runs its class's `forward` and nothing else."""
    return not (
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        or module._backward_pre_hooks or "forward" in module.__dict__
    )  # fmt: skip


def computes(module: nn.Module, equations: str) -> bool:
    """Whether a fused form may skip the call of this module, and do as `equations` say."""
    return tested_name(type(module).forward) == equations and is_unhooked(module)


_PLAIN = {nn.Identity, nn.Linear, nn.ModuleList, nn.RMSNorm, nn.Sequential}


def _is_tested(kind: type) -> bool:
    own = [name for name in TESTED if name.startswith(f"{kind.__name__}.")]
    methods = (getattr(kind, name.partition(".")[2], None) for name in own)
    return bool(own) and kind.__module__.startswith("simba.") and all(map(tested_name, methods))


def is_stock(*roots: nn.Module) -> bool:
    """Whether they draw no random numbers, and mix a batch's sequences only in our norms."""
    modules = [module for root in roots for module in root.modules()]
    kinds = set(map(type, modules)) - _PLAIN
    return (
        all(map(_is_tested, kinds))
        and all(map(is_unhooked, modules))
        and not _has_any_global_hook()
    )


def fusable[Equations: Callable[..., Any]](
    form: Callable[..., Any],
) -> Callable[[Equations], Equations]:
    """`form` gets the kernels and the method's arguments, and gives None if it does not apply."""

    def decorate(equations: Any) -> Any:
        @wraps(equations)
        def run(module: nn.Module, x: Tensor, *others: Any, **named: Any) -> Any:
            kernels = kernels_for(x)
            if kernels and tested_name(equations) and not (named or _has_any_global_hook()):
                dtype = activation_dtype(x)
                result = form(kernels, module, x if x.dtype == dtype else x.to(dtype), *others)
                if result is not None:
                    return result
            return equations(module, x, *others, **named)

        cast(Any, run).equations = equations
        return run

    return decorate
