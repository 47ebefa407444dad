"""Changes Triton's interpreter: for speed, for a later NumPy, and to check every address."""

import ast
from functools import cache

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

# A call may have lists of tensors, which its kernels reach through a table of addresses.
in_tables = []


def install():
    """Apply every change of this file."""
    accept_later_numpy()
    patch_once_per_launch()
    remember_types()
    check_addresses()


def accept_later_numpy():
    """Triton 3.6 reads a loop's bound with `int(array)`, which NumPy refuses from 2.4 on."""
    import triton
    from triton.runtime import interpreter

    if not triton.__version__.startswith("3.6."):
        return
    patch_tensor = interpreter._patch_lang_tensor

    def patch(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch


def patch_once_per_launch():
    """The interpreter patches its language on every nested call, which is half of its time."""
    from triton.runtime.interpreter import InterpretedFunction

    launch, call, patched = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run(self, *arguments, **options):
        patched.clear()
        return launch(self, *arguments, **options)

    def nested_call(self, *arguments, **options):
        if (package := self.fn.__module__.partition(".")[0]) in patched:
            return self.rewrite()(*arguments, **options)
        patched.add(package)
        return call(self, *arguments, **options)

    InterpretedFunction.run, InterpretedFunction.__call__ = run, nested_call


def remember_types():
    """Most of the remaining time goes to building and comparing the same few types."""
    from triton.language import core, semantic
    from triton.runtime import interpreter

    new_type, new_tensor, known = core.block_type.__init__, core.tensor.__init__, {}

    def block_type(self, element_ty, shape):
        dims = tuple([getattr(size, "value", size) for size in getattr(shape, "values", shape)])
        if (fields := known.get(key := (element_ty.name, dims))) is None:
            new_type(self, element_ty, shape)
            fields = known[key] = vars(self) | {"dims": dims, "of_tensor": {}}
        self.__dict__ = fields

    def tensor(self, handle, type):
        if not (fields := vars(type).setdefault("of_tensor", {})):
            new_tensor(self, handle, type)
            fields |= vars(self) | {"handle": None}
        self.__dict__ = fields | {"handle": handle}

    rules, shape_of = semantic.TritonSemantic, cache(np.broadcast_shapes)

    def expanded(value, dims):
        if getattr(value.type, "dims", ()) == dims:
            return value
        data = np.empty(dims, value.handle.data.dtype)
        data[...] = value.handle.data
        handle = interpreter.TensorHandle(data, value.handle.dtype.scalar)
        return core.tensor(handle, core.block_type(value.dtype, list(dims)))

    def broadcast(self, left, right):
        dims = shape_of(getattr(left.type, "dims", ()), getattr(right.type, "dims", ()))
        return expanded(left, dims), expanded(right, dims)

    promote = rules.binary_op_type_checking_impl

    def operands(self, left, right, *flags, **options):
        dtype = getattr(left, "dtype", None)
        if dtype is getattr(right, "dtype", 0) and dtype.name in {"fp32", "fp64", "int32", "int64"}:
            return broadcast(self, left, right)
        return promote(self, left, right, *flags, **options)

    numpy_dtype, numpy_dtypes = interpreter._get_np_dtype, {}

    def numpy_dtype_of(type):
        if (name := type.scalar.name) not in numpy_dtypes:
            numpy_dtypes[name] = numpy_dtype(type)
        return numpy_dtypes[name]

    core.block_type.__init__, core.tensor.__init__ = block_type, tensor
    rules.broadcast_impl_value, rules.binary_op_type_checking_impl = broadcast, operands
    interpreter._get_np_dtype = numpy_dtype_of
    # It repeats each integer operation in 64 bits, for an assertion that only debugging reads.
    rules.binary_op_sanitize_overflow_impl = lambda *arguments: None


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def check_addresses():
    """The interpreter follows any pointer, so a stray store would harm some later test instead."""
    from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

    from hyperbolic.kernels.triton.backend import TritonBackend

    launch, call, spans = InterpretedFunction.run, TritonBackend.run, []

    def run_call(self, kernel, **arguments):
        lists = [value for value in arguments.values() if isinstance(value, list)]
        in_tables[:] = [item for items in lists for item in items]
        try:
            call(self, kernel, **arguments)
        finally:
            in_tables.clear()

    def run(self, *arguments, **options):
        tensors = filter(torch.is_tensor, tree_leaves((arguments, options, in_tables)))
        spans[:] = [_span(tensor) for tensor in tensors if tensor.numel()]
        return launch(self, *arguments, **options)

    def check(pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if addresses.size:
            first, last = int(addresses.min()), int(addresses.max())
            if not any(start <= first and last < end for start, end in spans):
                raise IndexError("a load or a store leaves the tensors of its launch")

    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def checked_load(self, pointers, mask, *rest):
        check(pointers, mask)
        return load(self, pointers, mask, *rest)

    def checked_store(self, pointers, value, mask, *rest):
        check(pointers, mask)
        return store(self, pointers, value, mask, *rest)

    InterpretedFunction.run, TritonBackend.run = run, run_call
    InterpreterBuilder.create_masked_load = checked_load
    InterpreterBuilder.create_masked_store = checked_store


def report_statements(observer):
    """Make the kernels call `observer.visit` before each statement and on entering a function.

    They also call `observer.trip` at the start of each trip of a loop. This lasts for the rest of
    the process, and must come before the interpreter has run a kernel.
    """
    from triton.runtime import interpreter

    def call(method, node):
        statement = ast.parse(f"statement_observer.{method}()").body[0]
        for part in ast.walk(statement):
            ast.copy_location(part, node).end_lineno = node.lineno
            part.end_col_offset = node.col_offset
        return statement

    class Transformer(interpreter.ASTTransformer):
        def visit(self, node):
            changed = super().visit(node)
            if isinstance(node, ast.FunctionDef):
                node.body.insert(0, call("visit", node))
                return changed
            if isinstance(node, ast.For | ast.While):
                node.body.insert(0, call("trip", node))
            return [call("visit", node), changed] if isinstance(node, ast.stmt) else changed

    interpreter.statement_observer = observer  # The interpreter lends its globals to the kernels.
    interpreter.FunctionRewriter.ast_transformer = Transformer()
