"""Building cells on local processes or on a Dask cluster. Both are executors, and run the same function."""

import multiprocessing
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from estigen.errors import InputError, NoResultError

# Plotting and the limit on linear algebra threads are settings of a whole process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Result:
    """The files of a cell's build, or why it has none."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    fault: str = ""


def build_cell(document: Mapping[str, Any], spec_path: str) -> Result:
    """The files travel back with the result, so a worker needs no shared folder, except for logs.

    The path is text, since a worker cannot unpickle the `Path` of another operating system.
    """
    from estigen.building.pipeline import contents_of, design_from
    from estigen.spec.reader import spec_from

    source = Path(spec_path)
    with _ONE_AT_A_TIME:
        try:
            built = design_from(spec_from(document, source), source, Path(), threads=1)
        except (InputError, NoResultError) as error:
            return Result(fault=str(error))
        return (
            Result(contents_of(built)) if built.metrics["verification"]["passed"] else Result(fault=built.failure or "")
        )


def build_cells(
    documents: Mapping[str, Mapping[str, Any]], source: Path, workers: int, scheduler: str | None
) -> Iterator[tuple[str, Result]]:
    """Each cell's result, by its key, as soon as it is there."""
    lost = []
    with _cluster(scheduler) if scheduler else _processes(min(workers, len(documents))) as executor:
        futures = {executor.submit(build_cell, document, source.as_posix()): key for key, document in documents.items()}
        for future in as_completed(futures):
            key = futures.pop(future)
            try:
                result = future.result()
            except Exception as error:
                if isinstance(error, BrokenExecutor) and len(documents) > 1:
                    lost.append(key)
                    continue
                result = Result(fault=f"{type(error).__name__}: {error}")
            yield key, result
    # A process that dies takes the pool's other cells with it. Halving them corners any that is at fault.
    for half in filter(None, (lost[::2], lost[1::2])):
        yield from build_cells({key: documents[key] for key in half}, source, workers, scheduler)


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    executor = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        yield executor
    except BaseException:
        for child in multiprocessing.active_children():
            child.terminate()
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Install estigen with its `cluster` extra.") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: no Dask scheduler answers ({error}). Check the address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=120)
        except TimeoutError as error:
            raise InputError(
                f"--scheduler {address}: the cluster has no worker. Start one with `dask worker`."
            ) from error
        yield client.get_executor(pure=False)
