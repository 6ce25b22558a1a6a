"""The ONNX model of a program: one step for a batch of rows.

Inside, every tensor is (elements, rows): gathering along the first axis copies whole rows, which is fifty times
faster than along the last. Either size may be 1, and is then broadcast.
"""

import json
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from estigen.codegen.graph import Procedure
from estigen.codegen.interpreter import Walk, factor_indices
from estigen.codegen.nodes import Node
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Array, Format, Kind
from estigen.codegen.passes.elementary import expansion
from estigen.codegen.passes.optimiser import WHOLE_TENSORS, optimise
from estigen.codegen.program import Port, Program, State, spans, width

OPSET = 13
IR_VERSION = 7

_NOT_IN_DOUBLE = {"sin", "cos", "tan", "atan"}
"""ONNX Runtime has these only for float32, or has had them for float64 only lately."""

_MOST_BLOCKS = 8


def _node(op: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> onnx.NodeProto:
    """ONNX Runtime's optimiser names new nodes after old ones, and refuses a model in which those names clash."""
    return helper.make_node(op, inputs, outputs, name=f"{op}_{outputs[0]}", **attributes)


class _Tensors:
    """Collects ONNX nodes. A tensor is its name; those in `batched` have a column for every row."""

    def __init__(self, number_format: Format, source: str) -> None:
        self.dtype = number_format.dtype
        self.type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self.batched: set[str] = set()
        self.serial = count()
        rows = self.add("Gather", self.add("Shape", source), self.integers([0]))
        self.one_row_each = self.add("Concat", self.integers([1]), rows, axis=0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{next(self.serial)}"
        self.nodes.append(_node(op, inputs, [name], **attributes))
        if not self.batched.isdisjoint(inputs):
            self.batched.add(name)
        return name

    def type_of(self, kind: Kind) -> int:
        return {"real": self.type, "int": TensorProto.INT64, "bool": TensorProto.BOOL}[kind]

    def array(self, array: Array, hint: str = "c") -> str:
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self.initializers:
            self.initializers[key] = numpy_helper.from_array(array, f"{hint}.{len(self.initializers)}")
        return self.initializers[key].name

    def reals(self, numbers: Any, hint: str = "c") -> str:
        return self.array(np.asarray(numbers, dtype=self.dtype), hint)

    def integers(self, numbers: Any) -> str:
        return self.array(np.asarray(numbers, dtype=np.int64))

    def gather(self, tensor: str, indices: Any) -> str:
        return self.add("Gather", tensor, self.integers(indices))

    def full(self, tensor: str) -> str:
        """With a column for every row."""
        if tensor not in self.batched:
            tensor = self.add("Expand", tensor, self.one_row_each)
            self.batched.add(tensor)
        return tensor

    def concat(self, parts: Sequence[str]) -> str:
        if len(parts) == 1:
            return parts[0]
        return self.add("Concat", *(parts if self.batched.isdisjoint(parts) else map(self.full, parts)), axis=0)

    def split(self, source: str, entries: Sequence[Port | State]) -> list[str]:
        if not entries:
            return []
        transposed = self.add("Transpose", source)
        self.batched.add(transposed)
        return (
            [self.gather(transposed, range(s.start, s.stop)) for s in spans(entries)] if entries[1:] else [transposed]
        )

    def finish(self, name: str, parts: Sequence[str]) -> None:
        self.nodes.append(_node("Transpose", [self.full(self.concat(parts))], [name]))


class _Translation(Walk[str]):
    def __init__(
        self, tensors: _Tensors, procedure: Procedure, inputs: Sequence[str], state: Sequence[str] = ()
    ) -> None:
        super().__init__(procedure)
        self.tensors = tensors
        self.leaves = {"input": inputs, "state": state}
        self.run()

    def evaluate(self, node: Node, args: list[str]) -> str:
        tensors = self.tensors
        match node.op:
            case "input" | "state":
                leaf: str = self.leaves[node.op][node.data]
                return leaf if node.kind == "real" else tensors.add("Cast", leaf, to=tensors.type_of(node.kind))
            case "literal":
                return tensors.reals([[node.data]]) if node.kind == "real" else tensors.array(np.array([[node.data]]))
            case "constant" if node.kind == "int":
                return tensors.integers(node.data.numbers.reshape(-1, 1))
            case "constant":
                return tensors.reals(node.data.numbers.reshape(-1, 1), node.data.name)
            case "pick" | "gather":
                return tensors.gather(args[0], np.ravel(node.data))
            case "concat":
                return tensors.concat(args)
            case "at":
                index = tensors.add("Add", args[1], tensors.integers(node.data)) if node.data else args[1]
                if args[0] in tensors.batched:
                    return tensors.add("GatherElements", args[0], tensors.full(index))
                return tensors.add("Gather", tensors.add("Squeeze", args[0], tensors.integers([1])), index)
            case "search":
                return self._search(node, *args)
            case "total":
                return tensors.add("ReduceSum", args[0], tensors.integers([0]))
            case "largest":
                return tensors.add("ReduceMax", args[0], axes=[0])
            case "linear":
                return self._product(node.data.entries, args[0], node.data.name)
            case "product":
                factors = (
                    tensors.gather(arg, places.T) for arg, places in zip(args, factor_indices(*node.data), strict=True)
                )
                return tensors.add("ReduceSum", tensors.add("Mul", *factors), tensors.integers([0]), keepdims=0)
            case "to_int" | "to_real":
                return tensors.add("Cast", args[0], to=tensors.type_of(node.kind))
            case "odd":
                return tensors.add("Cast", tensors.add("Mod", args[0], tensors.integers(2)), to=TensorProto.BOOL)
        operator = (OPERATIONS.get(node.op) or FUNCTIONS[node.op]).onnx
        if operator is None or (node.op in _NOT_IN_DOUBLE and tensors.dtype is np.float64):
            procedure = expansion(node.op, self.graph.format)
            return _Translation(tensors, procedure, args).values[procedure.outputs[0][0]]
        return tensors.add(operator, *args)

    def _search(self, node: Node, axis: str, x: str) -> str:
        """The number of inner points at or below x."""
        tensors, points = self.tensors, self.graph.nodes[node.args[0]].size or 1
        inner = tensors.gather(axis, np.arange(1, points)[:, None])
        passed = tensors.add("Cast", tensors.add("LessOrEqual", inner, x), to=TensorProto.INT64)
        total = tensors.add("ReduceSum", passed, tensors.integers([0]), keepdims=0)
        return tensors.add("Min", total, tensors.integers(points - 2))

    def _product(self, matrix: Any, vector: str, name: str) -> str:
        """As in the C, an infinite element spoils only the rows that have an entry for it."""
        tensors, (rows, columns) = self.tensors, matrix.shape
        blocks: dict[tuple[int, ...], list[int]] = {}
        for row in range(rows):
            blocks.setdefault(tuple(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()), []).append(
                row
            )
        if len(blocks) > _MOST_BLOCKS:
            lengths = np.diff(matrix.indptr)
            used = np.arange(lengths.max()) < lengths[:, None]
            places, weights = np.full(used.shape, columns), np.zeros(used.shape)
            places[used], weights[used] = matrix.indices, matrix.data
            padded = tensors.concat([vector, tensors.reals([[0.0]])])
            terms = tensors.add("Mul", tensors.gather(padded, places.T), tensors.reals(weights.T[..., None], name))
            return tensors.add("ReduceSum", terms, tensors.integers([0]), keepdims=0)
        products = []
        for block_columns, block_rows in blocks.items():
            if not block_columns:
                products.append(tensors.reals(np.zeros((len(block_rows), 1))))
                continue
            source = vector if len(block_columns) == columns else tensors.gather(vector, block_columns)
            weights = np.array([matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]] for row in block_rows])
            products.append(tensors.add("MatMul", tensors.reals(weights, name), source))
        order = np.argsort(np.concatenate(list(blocks.values())))
        return (
            tensors.concat(products) if (np.diff(order) > 0).all() else tensors.gather(tensors.concat(products), order)
        )

    def repeat(self, loop: int, current: list[str]) -> list[str]:
        tensors = self.tensors
        starts = [tensors.full(tensor) for tensor in current]
        turn, going, *inner = (f"t{next(tensors.serial)}" for _ in range(len(current) + 2))
        finals = [f"t{next(tensors.serial)}" for _ in current]
        tensors.batched.update(inner + finals)
        outer, tensors.nodes = tensors.nodes, []
        following = [tensors.add("Identity", tensors.full(tensor)) for tensor in self.iterate(loop, inner)]
        still_going = tensors.add("Identity", going)
        carried = [self.graph.nodes[index] for index in self.procedure.carried(loop)]

        def described(condition: str, names: list[str]) -> list[onnx.ValueInfoProto]:
            values = [
                helper.make_tensor_value_info(name, tensors.type_of(node.kind), [node.size or 1, None])
                for name, node in zip(names, carried, strict=True)
            ]
            return [helper.make_tensor_value_info(condition, TensorProto.BOOL, []), *values]

        counter = helper.make_tensor_value_info(turn, TensorProto.INT64, [])
        body = helper.make_graph(
            tensors.nodes, turn, [counter, *described(going, inner)], described(still_going, following)
        )
        tensors.nodes = outer
        limits = [tensors.integers(self.graph.loops[loop].count), tensors.array(np.array(True))]
        outer.append(_node("Loop", [*limits, *starts], finals, body=body))
        return finals


def onnx_model(program: Program) -> bytes:
    """The serialised model. Its ports and its arithmetic are the program's, and `status` is (batch, 1)."""
    optimised = optimise(program, WHOLE_TENSORS)
    procedure, tensors = optimised.step, _Tensors(optimised.format, program.inputs_name)
    state = tensors.split("state", program.states)
    values = _Translation(tensors, procedure, tensors.split(program.inputs_name, program.inputs), state).values
    tensors.finish(program.outputs_name, [values[part] for parts in procedure.outputs for part in parts])
    bits = [tensors.add("Cast", values[node], to=tensors.type) for node in procedure.status]
    masks = tensors.reals([[bit.mask for bit in program.status]])
    tensors.finish("status", [tensors.add("MatMul", masks, tensors.concat(bits)) if bits else tensors.reals([[0.0]])])
    following: list[str] = []
    for position, entry in enumerate(program.states):
        if position in procedure.pushes:
            older = [tensors.gather(state[position], range(entry.size - 1))] if entry.size and entry.size > 1 else []
            following += [values[procedure.pushes[position]], *older]
        elif entry.kind == "int" and position in procedure.updates:
            following += [tensors.add("Cast", values[part], to=tensors.type) for part in procedure.updates[position]]
        else:
            following += [values[part] for part in procedure.updates.get(position, ())] or [state[position]]
    if following:
        tensors.finish("next_state", following)
    else:
        tensors.nodes.append(_node("Identity", ["state"], ["next_state"]))
    return bytes(_model(program, tensors).SerializeToString(deterministic=True))


def _model(program: Program, tensors: _Tensors) -> onnx.ModelProto:
    def rows_of(name: str, columns: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, tensors.type, ["batch", columns])

    states = width(program.states)
    inputs = [rows_of(program.inputs_name, width(program.inputs)), rows_of("state", states)]
    outputs = [
        rows_of(program.outputs_name, width(program.outputs)),
        rows_of("status", 1),
        rows_of("next_state", states),
    ]
    nodes, needed = _needed(tensors.nodes, {output.name for output in outputs})
    initializers = [tensor for tensor in tensors.initializers.values() if tensor.name in needed]
    model = helper.make_model(
        helper.make_graph(nodes, program.name, inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="estigen",
        doc_string="\n".join(program.notes),
    )
    described = {
        program.inputs_name: json.dumps([_description(port) for port in program.inputs], ensure_ascii=False),
        program.outputs_name: json.dumps([_description(port) for port in program.outputs], ensure_ascii=False),
        "state": json.dumps([_description(entry) for entry in program.states], ensure_ascii=False),
        "status": json.dumps({bit.name: bit.mask for bit in program.status}),
    }
    helper.set_model_props(model, {**described, **program.metadata})
    return model


def _needed(nodes: Sequence[onnx.NodeProto], needed: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead to the needed tensors, and every tensor that those read."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
            if node.op_type == "Loop":
                body = node.attribute[0].g.node
                needed |= _needed(body, {output for inner in body for output in inner.output})[1]
    return kept[::-1], needed


def _description(entry: Port | State) -> dict[str, object]:
    extra = {"range": entry.range, "wraps": entry.wraps} if isinstance(entry, Port) else {"persist": entry.persist}
    return {"name": entry.name, "size": entry.size or 1, "unit": entry.unit, "description": entry.description, **extra}
