"""Inputs of other shapes and sizes, made from the corpora or from a seed, each once."""

import bz2
import functools
import gzip
import itertools
import json
import lzma
import random
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.workspace import CORPORA, Workspace

SIZE = 30 * 10**6
SCRIPTS = {"thai": "ก-๛", "hindi": "ऀ-ॿ", "arabic": "ء-ي", "korean": "가-힣", "chinese": "一-鿿"}

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": functools.partial(gzip.compress, compresslevel=1),
    ".zst": functools.partial(pa.compress, codec="zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": functools.partial(lzma.compress, preset=1),
}


def get(workspace: Workspace, name: str) -> Path:
    """`name` is the kind of text, then the extensions of its format."""
    path = workspace.root / "inputs" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = workspace.scratch("partial")
        if path.suffix in _COMPRESS:
            with get(workspace, path.stem).open("rb") as plain, partial.open("wb") as packed:
                packed.writelines(map(_COMPRESS[path.suffix], iter(lambda: plain.read(2**26), b"")))
        else:
            _write(partial, path.suffix, _texts(workspace, path.stem))
        partial.rename(path)
    return path


def _documents(workspace: Workspace, *corpora: str) -> Iterator[str]:
    for corpus in corpora:
        with workspace.corpus(corpus).open(encoding="utf-8") as file:
            yield from (json.loads(line)["text"] for line in file)


def _up_to(size: float, texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        size -= len(text.encode())
        yield text
        if size <= 0:
            return


def _texts(workspace: Workspace, name: str) -> Iterable[str]:
    """A number at the end of `name` is its size in MB."""
    kind, _, megabytes = name.partition("-")
    size, rng = float(megabytes) * 10**6 if megabytes else SIZE, random.Random(0)
    english = _documents(workspace, "english")

    def endless(*corpora: str) -> Iterator[str]:
        return itertools.chain.from_iterable(
            _documents(workspace, *corpora) for _ in itertools.count()
        )

    def lines(width: int) -> Iterator[str]:
        return (line for text in endless("english") for line in textwrap.wrap(text, width))

    def script(letters: str) -> Iterator[str]:
        is_in_script = re.compile(f"[{letters}]{{3}}").search
        return filter(is_in_script, _documents(workspace, "unseen"))

    kinds: dict[str, Callable[[], Iterable[str]]] = {
        "line": lambda: ["One line."],
        "english": lambda: english,
        "mixed": lambda: endless(*CORPORA),
        "lines40": lambda: lines(44),
        "lines20": lambda: lines(24),
        "large": lambda: ("\n".join(_up_to(10**6, english)) for _ in itertools.count()),
        **{name: functools.partial(script, letters) for name, letters in SCRIPTS.items()},
        "random": lambda: (
            " ".join(rng.randbytes(rng.randint(2, 6)).hex() for _ in range(500))
            for _ in itertools.count()
        ),
        "packages": lambda: (
            path.read_text(errors="ignore")
            for path in sorted(Path(pa.__file__).parents[1].rglob("*.py"))
        ),
        "word": lambda: ["the" * int(size // 3)],
        "spaces": lambda: [" " * int(size) + "a"],
        "record": lambda: [" ".join(_up_to(size, endless("english")))],
    }
    if kind.startswith("scored_"):
        own = kind.removeprefix("scored_")
        corpora = CORPORA if own == "mixed" else [own]
        short = own == "lines40" and itertools.cycle(_up_to(SIZE, kinds[own]()))
        return _scored(_up_to(size, short or endless(*corpora)), rng)
    if kind == "questions":  # One in a hundred is from the corpus.
        words = " ".join(_up_to(10**7, english)).split()
        places = enumerate(rng.randrange(len(words)) for _ in itertools.count())
        runs = (rng.sample(words, 60) if n % 100 else words[at : at + 60] for n, at in places)
        return _up_to(size, map(" ".join, runs))
    if kind == "chats":
        return _chats(_up_to(size, endless(*CORPORA)), rng)
    if kind == "agents":
        return (_with_tools(each, rng) for each in _chats(_up_to(size / 2, english), rng))
    if kind in kinds:
        return _up_to(size, kinds[kind]())
    starts = (text[:1500] for text in endless("english"))
    if kind == "tasks":
        return map(_with_tasks, itertools.count(), _up_to(size, starts))
    return map(_RECORDS[kind], _up_to(size, starts))


def _scored(texts: Iterable[str], rng: random.Random) -> Iterator[Any]:
    """The corpora repeat, so a number makes each text new. One in fifty is then a copy."""
    last = ""
    for number, text in enumerate(texts):
        last = last if number % 50 == 49 else f"{number} {text}"
        yield {"text": last, "score": round(rng.uniform(0, 5), 3), "language": "en"}


def _chats(texts: Iterable[str], rng: random.Random) -> Iterator[Any]:
    """One to four exchanges, and for a third a system message: about 1.7 kB in five messages."""

    def cut(text: str) -> Iterator[str]:
        while text := text.lstrip():
            size = int(rng.expovariate(1 / 340)) + 10
            yield text[:size] if rng.random() < 0.1 else text[:size].rstrip()
            text = text[size:]

    contents = itertools.chain.from_iterable(map(cut, texts))
    while True:
        roles = ["system"] * (rng.random() < 1 / 3) + ["user", "assistant"] * rng.randint(1, 4)
        messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
        if len(messages) < len(roles):
            return
        yield {"messages": messages}


def _with_tools(record: Any, rng: random.Random) -> Any:
    """Tools that no other record has, and a call of one before the first reply."""
    messages = record["messages"]
    first = next(n for n, message in enumerate(messages) if message["role"] == "assistant")
    text = messages[first]["content"]
    words = re.findall("[a-z]{3,}", text) or ["item"]

    def tool() -> Any:
        described = {"type": "string", "description": text[:40]}
        properties = dict.fromkeys(rng.choices(words, k=rng.randint(1, 3)), described)
        schema = {"type": "object", "properties": properties, "required": [*properties][:1]}
        function = {"name": f"get_{rng.choice(words)}", "description": text[:90]}
        return {"type": "function", "function": function | {"parameters": schema}}

    tools = [tool() for _ in range(rng.randint(1, 3))]
    name, _, schema = tools[0]["function"].values()
    call = {"name": name, "arguments": dict.fromkeys(schema["properties"], rng.choice(words))}
    messages[first:first] = [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": call}],
        },
        {"role": "tool", "content": text[::-1]},
    ]
    return {"messages": messages, "tools": tools}


def _thirds(text: str) -> list[str]:
    return [text[len(text) * n // 3 : len(text) * (n + 1) // 3] for n in range(3)]


_RECORDS: dict[str, Callable[[str], Any]] = {
    "labelled": lambda text: {"text": text, "score": len(text) / 7, "topics": ["a", "c"]},
    "thirds": lambda text: dict(zip(("first", "second", "third"), _thirds(text), strict=True)),
    "words": lambda text: {"words": text.split(), "tags": [len(w) % 3 for w in text.split()]},
}


def _with_tasks(number: int, text: str) -> dict[str, object]:
    """A record that many kinds of job can use."""
    question, word = text[:60], list(re.finditer(r"\S+", text))[-1]
    return {
        "id": str(number),
        "text": text,
        "question": question,
        "label": ["no", "yes"][number % 2],
        "answers": {"text": [word[0]], "answer_start": [word.start()]},
    }


def _write(path: Path, extension: str, texts: Iterable[str]) -> None:
    def line(text: object) -> str:
        return (
            json.dumps({"text": text} if isinstance(text, str) else text, ensure_ascii=False) + "\n"
        )

    if extension in (".jsonl", ".txt"):
        with path.open("w", encoding="utf-8") as file:
            file.writelines(map(line if extension == ".jsonl" else "{}\n".format, texts))
    elif extension == ".files":  # Of 3 kB, or ten times that, so that there are 100,000.
        path.mkdir()
        lines = list(map(line, texts))
        for number in range(100_000):
            share = lines[len(lines) * number // 100_000 : len(lines) * (number + 1) // 100_000]
            (path / f"{number:06}.jsonl").write_text("".join(share), encoding="utf-8")
    elif extension == ".json":
        path.write_text(json.dumps([{"text": text} for text in texts]))
    else:
        table = pa.table({"text": list(texts)})
        if extension == ".arrow":
            with pa.ipc.new_stream(str(path), table.schema) as writer:
                writer.write_table(table, 1000)
        else:
            {".csv": pyarrow.csv.write_csv, ".parquet": pyarrow.parquet.write_table}[extension](
                table, path
            )
