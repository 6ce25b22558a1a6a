import os
import signal

import pytest

from estigen.errors import InputError
from estigen.output import write_files

OLD, NEW = {"a": b"old", "b": b"old"}, {"a": b"new", "b": b"new", "c": b"new"}


def written_with_fault(folder, monkeypatch, at, fault):
    write_files(folder, OLD)
    replace, calls = os.replace, iter(range(100))

    def faulty(source, destination):
        if next(calls) == at:
            fault()
        replace(source, destination)

    monkeypatch.setattr(os, "replace", faulty)
    write_files(folder, NEW)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("at", range(6))
def test_a_file_that_cannot_be_replaced_leaves_all_as_they_were(tmp_path, monkeypatch, at):
    def locked():
        raise PermissionError(13, "in use")

    with pytest.raises(InputError, match="in use"):
        written_with_fault(tmp_path, monkeypatch, at, locked)
    assert contents(tmp_path) == OLD


def test_an_interrupt_waits_until_all_files_are_in_place(tmp_path, monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        written_with_fault(tmp_path, monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, previous)
    assert contents(tmp_path) == NEW


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "a")
    with pytest.raises(InputError, match="device"):
        write_files(tmp_path, NEW)
    assert [path.is_fifo() for path in tmp_path.glob("[!.]*")] == [True]
