"""`jit`: a function's ops are recorded once, and replayed without tensors, nodes or a plan.

Read `steps` for what is replayed, `recorder` for how it is found, `program` and `backward` for a
replay and its gradient, and `jit` for the cache. `closures` and `checking` guard against change.
"""
