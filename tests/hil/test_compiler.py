"""Finding the compiler, also as it is installed on Windows."""

import os
import shutil
from types import SimpleNamespace

import pytest

from estigen.hil import compiler
from estigen.hil.errors import RunnerError

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")


@pytest.fixture
def gcc(tmp_path):
    (tmp_path / "Program Files").mkdir()
    (tmp_path / "Program Files/gcc").symlink_to(shutil.which("cc"))
    return tmp_path / "Program Files/gcc"


@pytest.mark.parametrize("system", ["posix", "nt"])
@pytest.mark.parametrize("form", ["{}", '"{}"', "{} -O1", '"{}" -O1', "Program Files/gcc"])
def test_cc_may_be_a_path_with_a_space(gcc, tmp_path, monkeypatch, system, form):
    monkeypatch.setattr(compiler, "os", SimpleNamespace(**vars(os) | {"name": system}))
    monkeypatch.setenv("CC", form.format(gcc))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    assert compiler.host_compiler() == [str(gcc), *["-O1"] * form.endswith("-O1")]
    assert compiler.compile_c(tmp_path / "scratch", {"a.c": b"int main(void) { return 0; }\n"}, "a", []).exists()


def test_a_lone_quote_in_cc_is_named(monkeypatch):
    monkeypatch.setenv("CC", '"gcc')
    with pytest.raises(RunnerError, match="lone quote"):
        compiler.host_compiler()


def test_gcc_is_found_without_cc(gcc, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(gcc.parent))
    assert compiler.host_compiler() == ["gcc"]
