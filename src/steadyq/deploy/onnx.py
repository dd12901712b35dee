"""Convert a JAX function to an ONNX graph.

The graph is translated from the function's own trace, so no network is written a second time.
The batch size stays symbolic.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from steadyq.errors import InputError, shortened

OPSET, IR_VERSION = 18, 8
SAME_NAME = "abs add and ceil cos div erf exp floor log max min mul neg not or pow sign sin sqrt sub tanh"
SAME_MEANING = {name: name.capitalize() for name in SAME_NAME.split()} | {
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "stop_gradient": "Identity",
}
BAD_INPUT = "the input is not finite, lies outside its space, or allows no action"
REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


class Input(NamedTuple):
    """An argument, without its batch axis."""

    shape: tuple[int, ...]
    dtype: str
    offsets: np.ndarray | None = None  # subtracted in their own type, which JAX may not have

    @property
    def given_dtype(self) -> np.dtype:
        return np.dtype(self.dtype) if self.offsets is None else self.offsets.dtype


def to_onnx(
    function: Callable[..., Any],
    inputs: Mapping[str, Input],
    outputs: Sequence[str],
    metadata: Mapping[str, str],
) -> bytes:
    """`outputs` names all results but the last, which counts invalid inputs. The graph fails on any."""
    (batch,) = jax.export.symbolic_shape("batch")
    arguments = (jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in inputs.values())
    traced = jax.make_jaxpr(function)(*arguments)
    graph = _Graph(next(iter(inputs)), batch)
    *results, faults = graph.call(traced, [graph.converted(*each) for each in inputs.items()])
    # ONNX has no assertion, but an index out of bounds is an error, which names its node.
    zero = graph.node("Gather", graph.constant([0], np.int64), graph.cast(faults, np.int64), name=BAD_INPUT)
    for result, name, array in zip(results, outputs, traced.out_avals, strict=False):
        graph.nodes.append(helper.make_node("Add", [result, graph.cast(zero, array.dtype)], [name]))

    def declare(name: str, dtype: np.dtype, shape: Sequence[Any]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *shape])

    ends = (
        [declare(name, x.given_dtype, x.shape) for name, x in inputs.items()],
        [declare(name, x.dtype, x.shape[1:]) for name, x in zip(outputs, traced.out_avals, strict=False)],
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="steadyq",
    )
    helper.set_model_props(model, dict(metadata))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"the network cannot be exported: {shortened(error)}") from None
    return model.SerializeToString()


class _Graph:
    def __init__(self, first_input: str, batch_symbol: Any):
        self.batch_symbol = batch_symbol
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.batch = self.node("Shape", first_input, end=1)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def converted(self, name: str, given: Input) -> str:
        if given.offsets is None:
            return name
        return self.cast(self.node("Sub", name, self.constant(given.offsets)), given.dtype)

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def sizes(self, shape: Sequence[Any]) -> str:
        each = [self.size(n) for n in shape]
        return self.node("Concat", *each, axis=0) if each else self.constant([], np.int64)

    def size(self, n: Any) -> str:
        if not jax.export.is_symbolic_dim(n):
            return self.constant([n], np.int64)
        if jax.export.is_symbolic_dim(factor := n // self.batch_symbol) or factor * self.batch_symbol != n:
            raise InputError(f"the network makes an axis of length {n}, which cannot be exported to ONNX")
        return self.node("Mul", self.batch, self.constant([factor], np.int64))

    def call(self, traced: Any, arguments: Sequence[str]) -> list[str]:
        program = traced.jaxpr
        names = dict(zip(program.constvars, map(self.constant, traced.consts), strict=True))
        names |= zip(program.invars, arguments, strict=True)

        def read(x: Any) -> str:
            return names[x] if not isinstance(x, Literal) else self.constant(x.val, x.aval.dtype)  # type: ignore[attr-defined]

        for equation in program.eqns:
            inputs = [read(x) for x in equation.invars]
            inner = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
            match equation.primitive.name:
                case "jit" | "custom_jvp_call" | "custom_vjp_call":
                    results = self.call(inner, inputs)
                case "scan":
                    results = self.unrolled(equation, inputs)
                case "unstack":
                    indices = (self.constant(n, np.int64) for n in range(len(equation.outvars)))
                    results = [self.node("Gather", *inputs, n, axis=equation.params["axis"]) for n in indices]
                case _:
                    results = [self.translate(equation, *inputs)]
            names |= zip(equation.outvars, results, strict=True)
        return [read(x) for x in program.outvars]

    def unrolled(self, scan: Any, inputs: Sequence[str]) -> list[str]:
        """A copy of the loop's body for each pass."""
        options, first_axis, passes = scan.params, self.constant([0], np.int64), []
        # The arguments are constants, the carry and sequences. Only sequences have an axis more outside.
        body = options["jaxpr"]
        carried = sum(
            x.aval.ndim == inner.ndim for x, inner in zip(scan.outvars, body.out_avals, strict=True)
        )
        fixed = (
            sum(x.aval.ndim == inner.ndim for x, inner in zip(scan.invars, body.in_avals, strict=True))
            - carried
        )
        carry, sequences = inputs[fixed : fixed + carried], inputs[fixed + carried :]
        order = slice(None, None, -1 if options["reverse"] else 1)
        for index in range(options["length"])[order]:
            rows = [self.node("Gather", x, self.constant(index, np.int64)) for x in sequences]
            results = self.call(body, [*inputs[:fixed], *carry, *rows])
            carry = results[:carried]
            passes.append([self.node("Unsqueeze", x, first_axis) for x in results[carried:]])
        return [*carry, *(self.node("Concat", *each, axis=0) for each in zip(*passes[order], strict=True))]

    def translate(self, equation: Any, *x: str) -> str:
        options, result, node, sizes = equation.params, equation.outvars[0].aval, self.node, self.sizes
        match equation.primitive.name:
            case name if name in SAME_MEANING:
                return node(SAME_MEANING[name], *x)
            case name if name in REDUCTIONS:
                return node(REDUCTIONS[name], *x, sizes(options["axes"]), keepdims=0, noop_with_empty_axes=1)
            case "rem":
                return node("Mod", *x, fmod=1)  # with the sign of the dividend, as in JAX
            case "ne":
                return node("Not", node("Equal", *x))
            case "expm1":
                return node("Sub", node("Exp", *x), self.constant(1, result.dtype))
            case "log1p":
                return node("Log", node("Add", *x, self.constant(1, result.dtype)))
            case "erfc":
                return node("Sub", self.constant(1, result.dtype), node("Erf", *x))
            case "clamp":
                return node("Min", node("Max", x[1], x[0]), x[2])
            case "rsqrt":
                return node("Reciprocal", node("Sqrt", *x))
            case "square" | "integer_pow":
                return node("Pow", *x, self.constant(options.get("y", 2), result.dtype))
            case "convert_element_type":
                return self.cast(x[0], result.dtype)
            case "argmax":
                return self.cast(node("ArgMax", *x, axis=options["axes"][0], keepdims=0), result.dtype)
            case "select_n":
                return node("Where", x[0], x[2], x[1])
            case "reshape" | "squeeze":
                return node("Reshape", x[0], sizes(result.shape), allowzero=1)
            case "broadcast_in_dim":
                kept = dict(zip(options["broadcast_dimensions"], equation.invars[0].aval.shape, strict=True))
                aligned = node("Reshape", x[0], sizes([kept.get(axis, 1) for axis in range(result.ndim)]))
                return node("Expand", aligned, sizes(result.shape))
            case "gather" if equation.invars[1].aval.ndim == 1:  # how JAX slices under a symbolic batch size
                axes = options["dimension_numbers"].start_index_map
                starts = self.cast(x[1], np.int64)
                ends = node("Add", starts, sizes([options["slice_sizes"][axis] for axis in axes]))
                return node("Reshape", node("Slice", x[0], starts, ends, sizes(axes)), sizes(result.shape))
            case "gather" if options["slice_sizes"] == (1, *result.shape[1:]):
                return node("GatherND", x[0], self.cast(x[1], np.int64))
            case "transpose":
                return node("Transpose", *x, perm=options["permutation"])
            case "concatenate":
                return node("Concat", *x, axis=options["dimension"])
            case "slice" if not any(stride > 1 for stride in options["strides"] or ()):
                return node("Slice", *x, sizes(options["start_indices"]), sizes(options["limit_indices"]))
            case "conv_general_dilated" if _is_plain(options):
                image = node("Transpose", x[0], perm=[0, 3, 1, 2])
                filters = node("Transpose", x[1], perm=[3, 2, 0, 1])
                pads = np.transpose(options["padding"]).ravel().tolist()
                maps = node("Conv", image, filters, strides=options["window_strides"], pads=pads)
                return node("Transpose", maps, perm=[0, 2, 3, 1])
            case "dot_general":
                return node("Einsum", *x, equation=_einsum(equation))
            case name:
                raise InputError(f"the network uses JAX's {name!r}, which cannot be exported to ONNX")


def _is_plain(convolution: Mapping[str, Any]) -> bool:
    """Whether it is two-dimensional with channels last, and neither dilated nor grouped."""
    groups = convolution["feature_group_count"], convolution["batch_group_count"]
    factors = {*convolution["lhs_dilation"], *convolution["rhs_dilation"], *groups}
    channels_last = (0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2)
    return convolution["dimension_numbers"] == channels_last and factors == {1}


def _einsum(equation: Any) -> str:
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left = list("abcdef"[: equation.invars[0].aval.ndim])
    right = list("uvwxyz"[: equation.invars[1].aval.ndim])
    for on_left, on_right in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        right[on_right] = left[on_left]
    result = [left[axis] for axis in left_batch] + [x for x in left + right if (x in left) != (x in right)]
    return f"{''.join(left)},{''.join(right)}->{''.join(result)}"
