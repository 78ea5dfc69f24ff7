"""`numpy.linalg`, differentiable."""
