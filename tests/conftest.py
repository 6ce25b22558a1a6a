import os

import pytest

# Tests run side by side, and linear algebra threads that wait for a busy core are many times slower than none.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `estigen` in this process, and returns its exit status and all that it printed."""
    from estigen.commands import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["estigen", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run
