"""Small designs, and boards that exist only in these tests."""

import os
import re
import select
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from estigen.codegen.emit import emit
from estigen.data.scenarios.simulator import simulate
from estigen.hil.board_files import firmware_sources
from estigen.hil.compiler import compile_c
from estigen.hil.host import c_sources
from tests.helpers import ROOT
from tests.verification.helpers import Toy

TOY = Toy(smoothing=0.8)
PROGRAM = TOY.program()
FILES = emit(PROGRAM)
EXAMPLES = sorted(path.parent for path in (ROOT / "generated").glob("*/design.json"))

_STREAM_PORT = b"""
#include <stdio.h>
#include <stdlib.h>
#include "estigen_hil.h"
static uint8_t read_byte(void) { fflush(stdout); int c = getchar(); if (c == EOF) exit(0); return (uint8_t)c; }
static void write_byte(uint8_t byte) { putchar(byte); }
int main(void) {
    const estigen_hil_port port = {read_byte, write_byte, NULL};
    for (;;) estigen_hil_serve(&port, &estigen_hil_this_design);
}
"""


def needs(tool):
    return pytest.mark.skipif(shutil.which(tool) is None, reason=f"{tool} is not installed")


def edited(files, name, old, new):
    assert old.encode() in files[name]
    return {**files, name: files[name].replace(old.encode(), new.encode(), 1)}


def stream_firmware(folder, program, files, *flags):
    """The firmware loop as a program of this computer, whose serial port is its standard streams."""
    sources = {**c_sources(program, files), **firmware_sources(program, files), "port.c": _STREAM_PORT}
    return compile_c(folder, sources, "firmware.exe", ["-O1", *flags])


@contextmanager
def pseudo_terminal(serve):
    """The name of a port, at whose other end `serve(descriptor, stop)` runs."""
    tty = pytest.importorskip("tty")
    near, far = os.openpty()
    tty.setraw(far)
    stop = threading.Event()
    thread = threading.Thread(target=serve, args=(near, stop))
    thread.start()
    try:
        yield os.ttyname(far)
    finally:
        stop.set()
        thread.join()
        os.close(near)
        os.close(far)


def untouched(_, chunk):
    return chunk


@contextmanager
def mock_board(firmware, to_board=untouched, from_board=untouched):
    """The firmware behind a line that passes each chunk, with its number, through a function."""

    def relay(line, stop):
        with subprocess.Popen([firmware], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            board = process.stdout.fileno()
            ways, counts = {line: (process.stdin.fileno(), to_board), board: (line, from_board)}, {line: 0, board: 0}
            while not stop.is_set():
                for source in select.select(list(ways), [], [], 0.01)[0]:
                    sink, change = ways[source]
                    os.write(sink, change(counts[source], os.read(source, 65536)))
                    counts[source] += 1

    with pseudo_terminal(relay) as port:
        yield port


@contextmanager
def qemu_board(image):
    command = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-monitor", "none", "-serial", "pty"]
    with subprocess.Popen(
        [*command, "-kernel", image], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as qemu:
        try:
            yield next(found[0].decode() for line in qemu.stdout if (found := re.search(rb"/dev/\S+", line)))
        finally:
            qemu.kill()


def unseen_runs(design, count=3):
    """The folders in generated/ keep no stimulus."""
    return simulate(design.spec.model_copy(update={"seed": 12345}), count).recordings
