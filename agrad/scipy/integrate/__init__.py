"""`scipy.integrate`'s solvers of initial value problems, differentiable by the adjoint method."""

from agrad.scipy.integrate.interfaces import odeint, solve_ivp

__all__ = ["odeint", "solve_ivp"]
