"""The standard's linear algebra."""

import numpy as np

from agrad.linalg import *
from agrad.primitives.publishing import implements

matrix_rank = implements()(np.linalg.matrix_rank)
