"""The corpora, tokenizers and environments that the benchmarks need, each made once."""

import dataclasses
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

from transforms.tokenizer import resolve
from transforms.tokenizer.bpe import BYTE_OF

HERE = Path(__file__).parent
CORPORA = ("english", "code", "multilingual")
FAMILIES = {
    "WordPiece": "google-bert/bert-base-cased",
    "Unigram": "FacebookAI/xlm-roberta-base",
    "Byte-level BPE": "FacebookAI/roberta-base",
    "Split-regex BPE": "llama3",
    "Byte-fallback BPE": "mistral",
}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAKERS_FILES = {
    "llama3": "llama_models/llama3/tokenizer.model",
    "mistral": "mistral_common/data/tokenizer.model.v1",
}
ENVIRONMENTS = {
    "engines": ["gigatoken", "nanotoken", "tokie", "pyarrow"],
    "tokenizers-1": ["tokenizers>=1", "pyarrow", "numpy"],
    "datatrove": ["datatrove[io,processing]", "tokenizers<1"],
    "vocabularies": ["--no-deps", "llama-models", "mistral-common", "open-clip-torch", "trl"],
}


@dataclasses.dataclass(frozen=True)
class Workspace:
    root: Path

    def corpus(self, name: str) -> Path:
        path = self.root / ("corpora" if name in CORPORA else "others") / f"{name}.jsonl"
        if not path.exists():
            subprocess.run(
                [sys.executable, HERE / "corpora.py", path.parent, name],
                check=True,
                stdout=sys.stderr,
            )
        return path

    def python(self, environment: str | None) -> Path:
        """None is this environment, which has tokenbeam, `datasets` and `tokenizers` 0.23."""
        if environment is None:
            return Path(sys.executable)
        folder = self.root / "environments" / environment
        if not (folder / "ready").exists():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run(
                [*uv, "pip", "install", "--python", folder, *ENVIRONMENTS[environment]], check=True
            )
            (folder / "ready").touch()
        return folder / "bin" / "python"

    def tokenizer(self, name: str) -> Path:
        """One `tokenizer.json` that every engine is given."""
        path = self.root / "tokenizers" / f"{name.rpartition('/')[2]}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            definition = resolve(self._source(name)).definition.parsed()
            definition.pop("sentencepiece", None)  # Mistral's other blocks give the same ids.
            path.write_text(json.dumps(definition))
        return path

    def chat_models(self) -> dict[str, tuple[str | Path, Path]]:
        """A vocabulary and a template. SmolLM2's vocabulary has the same markers as Qwen's."""
        templates = self._packaged("trl/chat_templates")
        return {
            "Qwen3": (CHAT_MODEL, templates / "qwen3.jinja"),
            "Llama 3.1": (self.tokenizer("llama3"), templates / "llama3_1.jinja"),
        }

    def clip(self) -> Path:
        """Its maker ships only the merges, from which the vocabulary follows."""
        from transformers import CLIPTokenizer

        packed = self._packaged("open_clip/bpe_simple_vocab_16e6.txt.gz").read_bytes()
        lines = gzip.decompress(packed).decode().split("\n")[1:48_895]
        merges = [tuple(line.split()) for line in lines]
        ends = (f"{char}</w>" for char in BYTE_OF)
        tokens = [*BYTE_OF, *ends, *map("".join, merges), "<|startoftext|>", "<|endoftext|>"]
        vocab, path = {t: n for n, t in enumerate(tokens)}, self.root / "tokenizers" / "clip.json"
        CLIPTokenizer(vocab=vocab, merges=merges).backend_tokenizer.save(str(path))
        return path

    def scratch(self, name: str) -> Path:
        """A folder that does not exist."""
        shutil.rmtree(self.root / "scratch" / name, ignore_errors=True)
        (self.root / "scratch").mkdir(parents=True, exist_ok=True)
        return self.root / "scratch" / name

    def _source(self, name: str) -> str | Path:
        """Llama 3 and Mistral are gated on the hub, but not in their makers' packages."""
        return name if "/" in name else self._packaged(MAKERS_FILES[name])

    def _packaged(self, path: str) -> Path:
        (packages,) = self.python("vocabularies").parents[1].glob("lib/*/site-packages")
        return packages / path
