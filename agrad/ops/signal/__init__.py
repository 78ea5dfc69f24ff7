"""Convolution, interpolation and polynomials."""
