"""The engine runs backward passes. docs/architecture.md follows one through it, and has the terms.

Its three parts, in the order in which to read them:

- `backward`: what a call computes. Read `plan`, `flow`, `visit`, then `call`.
- `commit`: how its gradients reach `.grad`. Read `transaction`, then `ledger`.
- `drivers`: when and where it runs. Read `work`, `requests`, `blocking`, then `scheduler`.
"""
