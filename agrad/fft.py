"""`numpy.fft`, differentiable."""
