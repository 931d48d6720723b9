"""Instructions to the compiler that change no result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steadfit.solvers.jit import Function


def inline(dispatcher: Function) -> Function:
    """Compile a kernel as part of its only caller.

    numba optimizes a kernel together with all that it calls, so each level of calls repeats that.
    """
    dispatcher.targetoptions["inline"] = "always"  # type: ignore[attr-defined]
    return dispatcher


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]` into the cache, for a contiguous vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        integer = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, integer, integer, integer])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch")
        # LLVM's arguments: a read, with the highest locality, of data.
        builder.call(function, [address, integer(0), integer(3), integer(1)])
        return context.get_dummy_value()

    return types.none(array, index), generate_code
