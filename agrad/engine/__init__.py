"""The backward pass: one state machine (`call`) under two drivers (`scheduler`, `blocking`).

Read `plan`, `flow` and `call` for what a call computes, `ledger` and `commit` for how it reaches
`.grad`, and the drivers and `pool` for when and where it runs.
"""
