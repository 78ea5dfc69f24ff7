"""The tuned constants of logical time, all in estimated nanoseconds.

No scheduling decision reads a clock. It adds up these estimates instead, and so is the same on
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

# Under `compute`. The figures are from the benchmark of that name.
ABREAST = 64_000_000  # how far the clock jumps on; with a quarter, the MLP took 7 to 14% longer
TRIP = 1_000_000  # how much deferred work shares a trip; with 4 ms, the MLP's beats were 15% later
LONG_TRIP = 5_000_000  # the same for work that is past LONG_WORK; it saves LoRA 5% of its time
LONG_WORK = 20_000_000  # of jobs so far
UNDEFERRED = 50_000_000  # from here a job starts at once, or short work would wait for all of it
