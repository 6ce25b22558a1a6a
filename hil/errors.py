"""The one way in which running generated code fails."""


class RunnerError(RuntimeError):
    """The code does not build, load or answer, or there is nothing to build it with. The message says which."""
