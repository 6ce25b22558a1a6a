"""The largest spec that is accepted. Each limit is checked before any work that grows with it."""

FILE_BYTES = 2_000_000
NAME_LENGTH = 48
EXPRESSION_LENGTH = 20_000
EXPRESSION_DEPTH = 60
"""Brackets, signs and powers inside one another, with definitions written out."""
EXPRESSION_TOKENS = 50_000
"""With definitions written out."""
EXPONENT = 64
ENTRIES = 500
"""Of one table, such as parameters or states."""
VECTOR = 512
"""The elements of a vector, and the rows or columns of a matrix."""
MATRIX = 65_536
ELEMENTS = 2_048
"""Of all the vectors and matrices of one table, apart from exact ones."""
VECTOR_TOKENS = 1_000_000
"""`EXPRESSION_TOKENS`, for all the elements of a vector together."""
SCENARIOS = 100_000
SIMULATED_VALUES = 400_000_000
"""Scenarios times samples times the number of states, inputs, sensors and targets."""
SAMPLES = 2_000_000
"""Of one scenario."""
DELAY_SAMPLES = 2_000
WINDOW_SAMPLES = 500
WINDOW_SPAN = 20_000
DEGREE = 10
TERMS = 2_000
BUDGET = 1_000_000
TONES = 200
AXIS_POINTS = 1_024
FIELD_VALUES = 10_000
"""Grid points times fields."""
FIELD_SIMULATED_VALUES = 120_000_000
"""`SIMULATED_VALUES` for a plant with fields, where each value takes more work."""
