"""`scipy.special`, differentiable. These are the functions of `agrad.special`."""

from agrad.special import *
