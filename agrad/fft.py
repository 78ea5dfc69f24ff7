"""`numpy.fft`, differentiable."""

from agrad.ops.fourier import *
