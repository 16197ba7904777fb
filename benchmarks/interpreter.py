"""Triton's interpreter, which runs the GPU kernels on a CPU for the tests and for a rehearsal."""

import os
from functools import cache


@cache
def interpret_kernels() -> None:
    """Triton reads its variable when a kernel is imported."""
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpretedFunction

    call, prepared = InterpretedFunction.__call__, set()

    def call_quickly(function, *arguments, **named):
        """Triton would patch its whole language at each call of a helper, which is slow."""
        if function in prepared:
            return function.rewrite()(*arguments, **named)
        prepared.add(function)
        return call(function, *arguments, **named)

    InterpretedFunction.__call__ = call_quickly
