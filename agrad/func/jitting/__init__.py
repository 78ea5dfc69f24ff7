"""`jit`: a function's ops are recorded once, and replayed without tensors, nodes or a plan.

Read `steps` for what is replayed, `recorder` and `outside` for how it is found, and `program` for a
replay. Its gradient is in `recorded_graph`, `rule_table` and `backward`. `jit` has the cache, and
`signatures`, `closures` (with `search`), `unseen` and `checking` tell when a program does not fit.
"""
