"""The engine runs backward passes. docs/architecture.md follows one through it, and has the terms.

Its three parts, in the order in which to read them:

- `backward`: what a call computes. Read `plan`, `flow`, `visit`, then `call`.
- `commit`: how its gradients reach `.grad`. Read `transaction`, then `ledger`.
- `drivers`: when and where. Read `work`, `requests`, `blocking`, `scheduler`, then `jobs`.

Words from elsewhere that turn up here:

- `ag.compute()` (autograd/computing.py) runs a plain function as work of the scheduler. It *gives
  way*, that is, lets other tasks run, between its ops. Inside it, the task's mode has a *runner*.
- Under `jit` or `vmap`, an *interpreter* sees every op (graph/interpreter.py). A *followed* value
  is one that will differ in another run or example, and a call there is *tracing*.
- A call that a hook or a `Function` starts is *nested*, and is a transaction of its own. An *inner*
  call is one that a node asks for to compute its own gradient, within the same transaction.
- `with fence():` keeps `os.fork()` from landing inside a BLAS call (forks.py).
"""
