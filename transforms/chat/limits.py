"""Limits the time and memory of one rendering of a chat template.

A template is a program, and Jinja's sandbox limits neither. So its syntax tree is rewritten to
charge every loop, macro call and computed value to a `Budget`. Steps are counted and not timed, so
the outcome is the same on every machine.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from transforms.core.errors import RecordError

TEMPLATE_LIMIT = "template_limit"
BUDGET_VARIABLE = "_tokenbeam_budget"
_BASE_STEP_LIMIT = 200_000
_BASE_LENGTH_LIMIT = 2**22
_INPUT_FACTOR = 16
_PIECES_PER_CHECK = 32
_CHARACTERS_PER_STEP = 1024
_COMPUTED_NODES = (nodes.Add, nodes.Concat, nodes.Call, nodes.Filter)
# The filters and string methods whose result can be far longer than their arguments.
_PADDING_FUNCTIONS = ("center", "indent", "ljust", "rjust", "zfill", "expandtabs", "batch", "slice")
_EXPANDING_FUNCTIONS = (*_PADDING_FUNCTIONS, "replace", "join")


class Budget:
    """The steps and the value length that one rendering may use. Both grow with its input."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs
        self._step_count = 0

    def charge_steps(self, step_count: int) -> None:
        self._step_count += step_count
        if self._step_count > _BASE_STEP_LIMIT and self._step_count > self._step_limit:
            raise _make_limit_error(f"{self._step_limit:,} loop iterations and macro calls")

    def charge_length(self, length: int) -> None:
        if length >= _CHARACTERS_PER_STEP:
            self.check_length(length)
            self.charge_steps(length // _CHARACTERS_PER_STEP)

    def check_length(self, length: int) -> None:
        if length > _BASE_LENGTH_LIMIT and length > self._length_limit:
            raise _make_limit_error(f"{self._length_limit:,} characters in one text")

    @functools.cached_property
    def _length_limit(self) -> int:
        return _BASE_LENGTH_LIMIT + _INPUT_FACTOR * self._input_length

    @functools.cached_property
    def _step_limit(self) -> int:
        """Some templates search all messages, or copy all earlier text, for each message."""
        message_count = len(self._inputs["messages"])
        steps_per_message = message_count + self._input_length // _CHARACTERS_PER_STEP
        quadratic_steps = _INPUT_FACTOR * message_count * steps_per_message
        return _BASE_STEP_LIMIT + self._input_length + quadratic_steps

    @functools.cached_property
    def _input_length(self) -> int:
        return len(repr(self._inputs))


def apply_limits(tree: nodes.Template, environment: Any) -> None:
    """Make the template charge the `Budget` in `BUDGET_VARIABLE`. Both arguments are modified."""
    environment.filters = environment.filters | {
        "charge_loop": _charge_loop,
        "charge_value": _charge_value,
        "charge_expansion": _charge_expansion,
    }
    environment.intercepted_binops = frozenset({"*", "**"})
    environment.call_binop = _call_binop
    _ChargeInserter().visit(tree)
    tree.set_environment(environment)


def join_output(pieces: Iterator[str], budget: Budget) -> str:
    """Join the pieces of a rendering. Checking the length after each piece would be slow."""
    chunks = []
    length = 0
    for batch in itertools.batched(pieces, _PIECES_PER_CHECK, strict=False):
        chunks.append("".join(batch))
        length += len(chunks[-1])
        budget.check_length(length)
    return "".join(chunks)


def may_double_a_variable(tree: nodes.Template) -> bool:
    """Return True if an assignment reads the namespace attribute that it writes more than once."""
    for assignment in tree.find_all(nodes.Assign):
        target = assignment.target
        if isinstance(target, nodes.NSRef) and not isinstance(assignment.node, nodes.CondExpr):
            reads = [
                read for read in assignment.find_all(nodes.Getattr) if read.attr == target.attr
            ]
            if len(reads) > 1 or (reads and assignment.find(nodes.Mul)):
                return True
    return False


class _ChargeInserter(NodeTransformer):
    """Wraps nodes in the `charge_` filters. Jinja fixes the names of the `visit_` methods."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _wrap(node.iter, "charge_loop")
        if node.recursive:
            node.body.insert(0, _make_step_statement(node))
        return node

    def visit_Macro(self, node: nodes.Macro) -> nodes.Node:
        self.generic_visit(node)
        node.body.insert(0, _make_step_statement(node))
        return node

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        self.generic_visit(node)
        if any(node.find(node_type) for node_type in _COMPUTED_NODES):
            node.node = _wrap(node.node, "charge_value")
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        self.generic_visit(node)
        node.filter = _wrap(node.filter, "charge_value")
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.name in _EXPANDING_FUNCTIONS and node.node is not None:
            node.node = _wrap_expansion(node.node, node.name, node)
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        self.generic_visit(node)
        method = node.node
        if isinstance(method, nodes.Getattr) and method.attr in _EXPANDING_FUNCTIONS:
            method.node = _wrap_expansion(method.node, method.attr, node)
        elif isinstance(method, nodes.Name):  # A recursive macro can double its argument.
            node.args = [
                _wrap(argument, "charge_value")
                if isinstance(argument, nodes.Add | nodes.Concat)
                else argument
                for argument in node.args
            ]
        return node


def _wrap(node: Any, filter_name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, filter_name, list(arguments), [], None, None, lineno=1)


def _wrap_expansion(operand: nodes.Expr, name: str, call: nodes.Call | nodes.Filter) -> nodes.Expr:
    """Arguments are evaluated twice, so only those without side effects are charged."""
    arguments = [*call.args, *(keyword.value for keyword in call.kwargs)]
    if any(isinstance(node, nodes.Call) or node.find(nodes.Call) for node in arguments):
        return operand
    return _wrap(operand, "charge_expansion", nodes.Const(name), *arguments)


def _make_step_statement(node: nodes.Node) -> nodes.Node:
    return nodes.ExprStmt(_wrap(nodes.Const(" "), "charge_loop"), lineno=node.lineno)


@pass_context
def _charge_loop(context: Context, items: Any) -> Any:
    if isinstance(items, Iterator):
        items = list(items)
    context.parent[BUDGET_VARIABLE].charge_steps(len(items) if isinstance(items, Sized) else 1)
    return items


@pass_context
def _charge_value(context: Context, value: Any) -> Any:
    if isinstance(value, str | list):
        context.parent[BUDGET_VARIABLE].charge_length(len(value))
    return value


@pass_context
def _charge_expansion(context: Context, operand: Any, name: str, *arguments: Any) -> Any:
    """Charge an upper bound on what a function adds to `operand`, before it is computed."""
    added_length = 0
    match name, operand, arguments:
        case "replace", str(), [str(old), str(new), *_]:
            added_length = operand.count(old) * len(new)
        case "join", str(), [Sized() as items]:
            added_length = len(operand) * len(items)
        case "join", Sized(), [str(separator), *_]:
            added_length = len(operand) * len(separator)
        case _, _, [int(width), *_]:
            line_count = str(operand).count("\n") + 1 if name == "indent" else 1
            added_length = width * line_count
    context.parent[BUDGET_VARIABLE].charge_length(added_length)
    return operand


def _call_binop(context: Context, operator: str, left: Any, right: Any) -> Any:
    charge_length: Callable[[int], None] = context.parent[BUDGET_VARIABLE].charge_length
    if operator == "**":
        if isinstance(left, int) and isinstance(right, int):
            charge_length(left.bit_length() * right)
        return left**right
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, Sized) and isinstance(count, int):
            charge_length(len(sequence) * count)
    if isinstance(left, int) and isinstance(right, int):
        charge_length(left.bit_length() + right.bit_length())
    return left * right


def _make_limit_error(limit: str) -> RecordError:
    return RecordError(
        TEMPLATE_LIMIT,
        f"makes the chat template exceed its limit of {limit}: choose another with --chat_template",
    )
