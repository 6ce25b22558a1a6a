"""The one way in which running generated code fails."""


class RunnerError(RuntimeError):
    """The code does not build, load or answer, or there is nothing to build it with. The message says which."""


class SetupError(RunnerError):
    """The fault is not in the code: a library is missing, or a serial port cannot be opened."""
