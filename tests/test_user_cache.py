"""What is cached for a module lasts until it, or something that it imports, changes."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from transforms.core import user_cache

KERNEL = """
from transforms.core.jit import kernel

@kernel
def twice(number):
    return 2 * number
"""


def installed(code, folder, monkeypatch):
    folder.mkdir(exist_ok=True)
    (source := folder / "doubling.py").write_text(code)
    spec = importlib.util.spec_from_file_location("doubling", source)
    monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module.twice


def test_a_kernel_is_compiled_once_wherever_it_is_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENBEAM_CACHE", str(tmp_path / "cache"))
    hits = []
    for place, code in ("a", KERNEL), ("b", KERNEL), ("c", KERNEL.replace("2 *", "number +")):
        twice = installed(code, tmp_path / place, monkeypatch)
        assert twice(21) == 42
        hits.append(twice.stats.cache_hits.total())
    assert hits == [0, 1, 0]


def test_without_a_home_the_folder_is_temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    for name in "TOKENBEAM_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    twice = installed(KERNEL, tmp_path, monkeypatch)
    assert twice(21) == 42
    cache = Path(twice.stats.cache_path)
    assert cache.is_relative_to(tempfile.gettempdir())
    assert not cache.is_relative_to(tmp_path)  # Numba's own choice is beside the source.


def test_only_a_change_in_a_modules_imports_gives_it_a_new_folder(tmp_path, monkeypatch):
    def digest_after(name):
        with (tmp_path / name).open("a") as file:
            file.write("\n# Changed.")
        for remembering in (user_cache._code, user_cache._imports, user_cache._files):
            remembering.cache_clear()
        return user_cache._digest(tmp_path / "kernel.py")

    monkeypatch.setattr(user_cache, "_PACKAGE", tmp_path)
    (tmp_path / "core").mkdir()
    (tmp_path / "kernel.py").write_text("from transforms.core import (\n    near,\n)")
    (tmp_path / "core/near.py").write_text("from transforms.core.far import copy")
    first = digest_after("core/far.py")
    assert digest_after("core/other.py") == first
    assert len({first, *map(digest_after, ["core/far.py", "core/near.py", "kernel.py"])}) == 4
