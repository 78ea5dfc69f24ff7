"""The standard's Fourier transforms."""

import numpy as np

from agrad.fft import *
from agrad.primitives.publishing import implements

fftfreq = implements()(np.fft.fftfreq)
rfftfreq = implements()(np.fft.rfftfreq)
