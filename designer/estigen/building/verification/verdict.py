"""The result of a verification."""

from dataclasses import asdict, dataclass
from typing import Any

PROGRAM = "program"
"""In place of a runner, for a check of the form that the C and the ONNX model are made from."""


@dataclass(frozen=True)
class Check:
    """One check of one runner, such as "C" or "ONNX". `detail` is a sentence that says what was found."""

    runner: str
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and not self.failures

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def summary(self) -> str:
        """One sentence if all passed, otherwise a line for each failure."""
        if self.passed:
            runners = " and ".join(dict.fromkeys(check.runner for check in self.checks if check.runner != PROGRAM))
            return f"{runners} passed all {len(self.checks)} checks against the Python reference."
        return "\n".join(["Verification failed.", *(f"{c.runner}, {c.name}: {c.detail}" for c in self.failures)])

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [asdict(check) for check in self.checks]}
