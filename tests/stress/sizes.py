"""`make test` runs the stress tests at a quick size, and `make stress` at the full one."""

import os

FULL = os.environ.get("AGRAD_STRESS") == "1"
PROGRAMS = int(os.environ.get("AGRAD_PROGRAMS", 100_000 if FULL else 300))
TRANSFORMED_PROGRAMS = max(PROGRAMS // 20, 300)  # of those, how many run under jit and under vmap
