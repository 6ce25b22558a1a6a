"""How the files in a folder differ from those that its design generates. The checks cannot see every edit."""

from collections.abc import Mapping
from itertools import zip_longest


def differences(generated: Mapping[str, bytes], files: Mapping[str, bytes]) -> list[str]:
    """A sentence for each file that is not the generated one. The line endings of C do not count."""
    sentences = []
    for name, content in files.items():
        differs = f"{name} differs from what the design generates"
        if name.endswith((".c", ".h")):
            pairs = enumerate(zip_longest(content.splitlines(), generated[name].splitlines()), 1)
            if line := next((number for number, (found, fresh) in pairs if found != fresh), None):
                sentences.append(f"{differs}, first in line {line}.")
        elif content != generated[name]:
            sentences.append(f"{differs}.")
    return sentences
