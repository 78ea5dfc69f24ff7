"""What the solvers share: calling the user's function again in backward, and differentiating it."""
