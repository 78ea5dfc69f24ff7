"""`scipy.special`, differentiable.

SciPy's ufuncs reach these by themselves when given a tensor. `logsumexp`, `softmax`,
`log_softmax`, `polygamma` and `multigammaln` are not ufuncs, and must be called from here.
"""

from agrad.ops.special_bessel import *
from agrad.ops.special_gamma import *
from agrad.ops.special_gaussian import *
from agrad.ops.special_logistic import *
from agrad.ops.special_softmax import *
