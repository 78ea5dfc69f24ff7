"""`scipy.special`, differentiable.

SciPy's ufuncs reach these by themselves when given a tensor. `logsumexp`, `softmax`,
`log_softmax`, `polygamma` and `multigammaln` are not ufuncs, and must be called from here.
"""

from agrad.ops.special.bessel import *
from agrad.ops.special.gamma import *
from agrad.ops.special.gaussian import *
from agrad.ops.special.logistic import *
from agrad.ops.special.softmax import *
