"""What a target's error bound was measured on, as `design.json` stores it and the C header states it."""

from pydantic import Field

from estigen.search.core import Stored


class Evidence(Stored):
    """With `rarely_valid`, the bound had to be taken over all samples.

    `logged` counts the valid samples of the test logs, if those have a reference, and `coverage` is the share of them
    that is within the bound.
    """

    rarely_valid: bool = False
    logged: int | None = Field(default=None, ge=0)
    coverage: float | None = Field(default=None, ge=0, le=1)

    def claim(self, from_logs: bool) -> str:
        """Completes "The error was within the bound ..."."""
        origin = "cross-validation" if from_logs else "simulation"
        calibrated = f"95 % of valid samples in {origin}"
        if self.rarely_valid:
            calibrated = f"95 % of all samples in {origin}, where the status was hardly ever valid"
        if self.coverage is not None:
            return f"on {100 * self.coverage:.0f} % of valid samples in the test logs; it was set for {calibrated}"
        return f"on {calibrated}" + ("; no sample of the test logs was valid" if self.logged == 0 else "")
