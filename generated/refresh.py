"""Brings `generated/` up to date.

`python generated/refresh.py` writes the C and ONNX again from each `design.json`. With `--refit`, the examples are
first built anew. Names after the options limit it to those examples.
"""

import argparse
import tempfile
from pathlib import Path

import estigen

GENERATED = Path(__file__).parent
EXAMPLES = GENERATED.parent / "examples"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("names", nargs="*", default=sorted(path.stem for path in EXAMPLES.glob("*.toml")))
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            design = (
                estigen.build(EXAMPLES / f"{name}.toml", scratch) if arguments.refit else estigen.load(GENERATED / name)
            )
        (GENERATED / name).mkdir(exist_ok=True)
        for file, content in {"design.json": design.to_json(), **design.generated()}.items():
            (GENERATED / name / file).write_bytes(content)
        print(f"{name}: {design.estimator.core.method}, {design.estimator.operations} operations")
