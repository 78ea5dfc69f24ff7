"""The tuned constants of logical time, all in estimated nanoseconds.

The order of work depends on no clock. It adds up these estimates instead, and so is the same on
every run. `python -m examples.benchmarks.costs` compares them with measured times.
"""

NODE = 2_500  # the engine's and NumPy's overhead for one node on tiny arrays
OP = 6_000  # the same for one forward op under `compute`, which takes no fast path
PLAN_STEP = 400  # entering or leaving one node in the planning walk
USER_CODE = 20_000  # a hook or a Function.backward, whose real cost nobody can know
ELEMENT = 1.0  # one cheap pass over one element, allocation included
FLOP = 0.012  # one float32 operation in a large BLAS product; float64 takes twice that

HEAVY = 200_000  # from here a node goes to the pool: about the price of the round trip
THREADED = 50_000  # the least for a product that BLAS shares out; see Note [Beside long work]
LONG = 4_000_000  # from here a job may not take the workers that are kept for short ones
SLICE = 500_000  # how much light work runs before the loop turns
LEAD = 2 * SLICE  # how much nested work runs ahead of other top-level calls
PATIENCE = 4  # a job is due after this many times its cost, so that it has nearly always ended

# For `compute`, tuned with `make bench ARGS=compute`. See Note [Abreast] and Note [Deferred jobs].
ALIKE = 8  # jobs of one name are alike within this factor of cost, as queued optimiser steps are
TRIP = 6_000_000  # deferred work that shares a trip; with 1 ms, a small MLP takes 7% longer
UNDEFERRED = 50_000_000  # from here a job starts at once, or short work would wait for all of it
