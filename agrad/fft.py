"""`numpy.fft`, differentiable."""

from agrad.ops.fft.fourier import *
