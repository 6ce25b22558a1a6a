"""From a program's graph to the one that an emitter or an evaluator wants."""
