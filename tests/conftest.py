import os

# Tests run side by side, and linear algebra threads that wait for a busy core are many times slower than none.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
