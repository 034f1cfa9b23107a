"""Runs a template in transformers' sandbox, without the cost of `apply_chat_template`."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, nodes

from transforms.chat import limits
from transforms.chat.drafts import Drafter
from transforms.chat.marks import GENERATION_TAG, enclosed
from transforms.core.errors import RecordError, UsageError
from transforms.tokenizer.transformers_library import import_transformers

_ON_TAG = "_on_generation_tag"
RESERVED = ("messages", "tools", "add_generation_prompt")


class RefusalError(Exception):
    """The template failed on a conversation. It is a program, and may do so in any way."""


class Renderer:
    def __init__(
        self, source: str, variables: Mapping[str, Any], date: datetime.date, is_plain: bool
    ) -> None:
        import_transformers()
        from transformers.utils.chat_template_utils import _compile_jinja_template

        if reserved := sorted(variables.keys() & RESERVED):
            raise UsageError(f"--chat_template_kwargs cannot set {reserved[0]}: records decide it.")
        sandbox = _compile_jinja_template("").environment
        environment = sandbox.overlay() if is_plain else _with_quick_lookups(sandbox)
        try:
            tree = environment.parse(source)
            self.has_tags = _redirect_generation_tags(tree)
            self.variable_names = {node.name for node in tree.find_all(nodes.Name)}
            self.keys = _keys(tree)
            has_drafter = not is_plain and not limits.may_double_a_variable(tree)
            limits.apply_limits(tree, environment)
            self._template = environment.from_string(tree)
        except Exception as error:
            raise UsageError(f"The chat template does not compile: {error}") from error
        midnight = datetime.datetime(date.year, date.month, date.day)
        given = {"strftime_now": midnight.strftime, "documents": None, **variables}
        self._variables = {**self._template.globals, **given}
        # MiniJinja limits only steps, so it is not given a template that might exhaust memory.
        self.drafter = Drafter(source, given, sandbox.filters["tojson"]) if has_drafter else None

    def render(self, inputs: Mapping[str, Any], prompt: bool, marked: bool) -> str:
        """`prompt` adds the generation prompt, and `marked` shows where generation tags stand."""
        variables = {**self._variables, **inputs, "add_generation_prompt": prompt}
        variables[_ON_TAG] = _marked_body if marked else _body
        budget = variables[limits.BUDGET_VARIABLE] = limits.Budget(inputs)
        try:
            context = self._template.new_context(variables, shared=True)
            return limits.join_output(self._template.root_render_func(context), budget)
        except RecordError:
            raise
        except Exception as error:
            raise RefusalError(str(error) or type(error).__name__) from error


def _with_quick_lookups(sandbox: Environment) -> Environment:
    """Jinja finds `message.role` only after an AttributeError, which is much of a render's time.

    A name that no dict has as an attribute can only be a key, which the sandbox always allows.
    Whether it allows an attribute depends on its name and its object's type alone.
    """
    environment: Any = sandbox.overlay()
    look_up, attributes = environment.getattr, frozenset(dir(dict))
    judge, verdicts = environment.is_safe_attribute, dict[tuple[type, str], bool]()

    def is_safe(owner: Any, name: str, value: Any) -> bool:
        if (key := (type(owner), name)) not in verdicts:
            verdicts[key] = judge(owner, name, value)
        return verdicts[key]

    def quick(value: Any, name: str) -> Any:
        if type(value) is not dict or name in attributes:
            return look_up(value, name)
        return value[name] if name in value else environment.undefined(obj=value, name=name)

    environment.getattr, environment.is_safe_attribute = quick, is_safe
    return environment


def _redirect_generation_tags(tree: nodes.Template) -> bool:
    """transformers' own tracking takes quadratic time, and miscounts inside macros."""
    calls = [block.call for block in tree.find_all(nodes.CallBlock)]
    tags = [call for call in calls if isinstance(call.node, nodes.ExtensionAttribute)]
    for call in tags:
        call.node = nodes.Name(_ON_TAG, "load", lineno=call.lineno, environment=tree.environment)
    return bool(tags)


def _keys(tree: nodes.Template) -> set[Any]:
    """Every key that the template could look up in a message."""
    attributes = {node.attr for node in tree.find_all(nodes.Getattr)}
    return attributes | {node.value for node in tree.find_all(nodes.Const)}


def _body(caller: Callable[[], str]) -> str:
    return caller()


def _marked_body(caller: Callable[[], str]) -> str:
    return enclosed(caller(), GENERATION_TAG)
