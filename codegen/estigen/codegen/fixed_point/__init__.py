"""From a floating-point program to one on 32-bit counts."""
