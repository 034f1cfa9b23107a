"""Seeded conversations in OpenAI's current form, and the other spellings of each."""

import itertools
import json
import random

import pyarrow as pa


def user(text, **keys):
    return {"role": "user", "content": text, **keys}


def reply(text, **keys):
    return {"role": "assistant", "content": text, **keys}


def system(text):
    return {"role": "system", "content": text}


def call(name, arguments, number=1):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(text, answered):
    name = answered["function"]["name"]
    return {"role": "tool", "content": text, "tool_call_id": answered["id"], "name": name}


def tool(name, description, **types):
    properties = {key: {"type": kind, "description": f"The {key}."} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("find_ferry", "Looks up a crossing.", harbour="string"),
    tool("book_cabin", "Reserves a berth.", guest="string", nights="integer"),
]
# A letter for each message: s system, u user, a reply, r reply with reasoning, m masked reply,
# e empty reply, q reply that repeats the question, c call, w call with words, k call with
# reasoning, p parallel calls. Each call brings its result, unless it ends the conversation.
PLOTS = [
    *["ua", "sua", "uaua", "suauaua", "uaa", "uua", "uau", "umua", "ue", "ueua", "uquq", "uasua"],
    *["ur", "urur", "suruaur", "uaurua"],
    *["uc", "uca", "sucaua", "uwa", "ukr", "ukkrukr", "upa", "ucaupcaua"],
]
STYLES = ["plain", "spaced", "unicode", "markers"]


def generate(plot, style, markers, seed):
    """Messages and tools. Every text has words that no other has, unless it is a repeat."""
    rng, numbers, call_numbers = random.Random(seed), itertools.count(10), itertools.count(1)

    def text(edges=True):
        number = next(numbers)
        middle = {
            "unicode": rng.choice(["ça va 🐈", 'すし "引用" \\ it\'s', "שלום\u00a0<b>&</b>"]),
            "markers": rng.choice(markers or [""]) + rng.choice(["", "assistant\n", " "]) + "or",
        }.get(style, rng.choice(["and", "user", "one.\n\nTwo:"]))
        words = f"Kiwi{number}a {middle} kiwi{number}z"
        if style == "spaced" and edges:
            return rng.choice(["", " ", "\n"]) + words + rng.choice([" ", "\n", "\n\n"])
        return words + rng.choice(markers) if style == "markers" and rng.random() < 0.3 else words

    def calls(count):
        options = [
            ("find_ferry", {"harbour": text()}),
            ("book_cabin", {"guest": text(), "nights": 3}),
        ]
        return [call(*each, next(call_numbers)) for each in rng.sample(options, count)]

    makers = {
        "s": lambda: system(text()),
        "u": lambda: user(text()),
        "a": lambda: reply(text()),
        "r": lambda: reply(text(edges=False), reasoning_content=text(edges=False)),
        "m": lambda: reply(text(), weight=0),
        "e": lambda: reply(""),
        "q": lambda: reply(messages[-1]["content"]),
        "c": lambda: reply("", tool_calls=calls(1)),
        "w": lambda: reply(text(), tool_calls=calls(1)),
        "k": lambda: reply("", reasoning_content=text(edges=False), tool_calls=calls(1)),
        "p": lambda: reply("", tool_calls=calls(2)),
    }
    messages = []
    for count, letter in enumerate(plot, 1):
        messages.append(makers[letter]())
        if count < len(plot):
            messages += [result(text(), each) for each in messages[-1].get("tool_calls", [])]
    has_calls = any("tool_calls" in message for message in messages)
    return messages, TOOLS if has_calls and rng.random() < 0.7 else None


def spellings(messages, tools):
    """Keyword arguments for `conversation` that all mean the same."""
    yield {"messages": list(map(_in_parts, messages)), "tools": tools and json.dumps(tools)}
    row = pa.Table.from_pylist([{"messages": messages, "tools": tools}]).to_pylist()[0]
    if not any(len(each.get("tool_calls", [])) for each in messages):  # Tables reorder arguments.
        yield row
    bare = tools and [each["function"] for each in tools]
    if all(len(each.get("tool_calls", [])) < 2 for each in messages):
        yield {"messages": list(map(_old_openai, messages)), "tools": bare}
    outer = messages[0]["content"] if messages[0]["role"] == "system" else ""
    turns = [turn for message in messages[bool(outer) :] for turn in _sharegpt(message)]
    yield {"messages": turns, "tools": json.dumps(bare) if bare else "", "system": outer}


def _renamed(message, old, new):
    return {new if key == old else key: value for key, value in message.items()}


def _in_parts(message):
    text = message["content"]
    parts = [{"type": "text", "text": half} for half in (text[:4], text[4:])]
    spelled = _renamed(message, "reasoning_content", "thinking") | {"content": parts}
    if "tool_calls" in message:
        calls = [each | {"function": _as_text(each)} for each in message["tool_calls"]]
        spelled |= {"tool_calls": calls, "content": parts if text else None}
    return _renamed(spelled, "weight", "loss_mask") | {"language": "en"}


def _as_text(made):
    return made["function"] | {"arguments": json.dumps(made["function"]["arguments"])}


def _old_openai(message):
    role = {"system": "developer", "tool": "function"}.get(message["role"], message["role"])
    spelled = _renamed(message, "reasoning_content", "reasoning") | {"role": role}
    spelled.pop("tool_call_id", None)
    if calls := spelled.pop("tool_calls", None):
        spelled["function_call"] = _as_text(calls[0])
    return spelled


def _sharegpt(message):
    roles = {"user": "human", "assistant": "gpt", "tool": "observation", "system": "system"}
    thought = message.get("reasoning_content")
    block = f"<think>\n{thought}\n</think>\n\n" if thought else ""
    flag = {"masked": True} if "weight" in message else {}
    functions = [each["function"] for each in message.get("tool_calls", [])]
    if message["content"] or not functions:
        yield {"from": roles[message["role"]], "value": block + message["content"], **flag}
    if functions:
        value = json.dumps(functions if functions[1:] else functions[0])
        yield {"from": "function_call", "value": block + value}


def shown(example):
    """The text, with what is learned in brackets."""
    text = example.text
    for start, end in reversed(example.learned):
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    return text
