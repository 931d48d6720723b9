"""Signal handling inside kernels that run for too long to defer Ctrl-C until they return."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steadfit.solvers.jit import kernel

# About 10 ms of arithmetic. Each check takes the GIL, which another thread may hold for 5 ms.
_OPERATIONS_PER_CHECK = 20_000_000


@intrinsic
def _check_signals(typing_context: Any) -> Any:
    """Run pending signal handlers, and propagate their exception out of the calling kernel."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python_api = context.get_python_api(builder)
        function_type = ir.FunctionType(ir.IntType(32), [])
        check = cgutils.get_or_insert_function(builder.module, function_type, "PyErr_CheckSignals")
        gil_state = python_api.gil_ensure()
        status = builder.call(check, [])
        python_api.gil_release(gil_state)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate_code


@kernel
def poll_signals(operation_count: int) -> int:
    """Check for signals once `operation_count` reaches the interval. Return the new count."""
    if operation_count < _OPERATIONS_PER_CHECK:
        return operation_count
    _check_signals()
    return 0
