"""What every benchmark shares: timing and Markdown tables."""

import time


def timed(work, repeat=1):
    """The result of `work()` and its shortest wall-clock time in seconds."""
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def table(header, rows):
    """Print a Markdown table, each row as soon as it is ready."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(_cell(value) for value in row) + " |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
