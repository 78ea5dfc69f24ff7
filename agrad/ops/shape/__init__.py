"""Ops that make, reshape, join and rearrange arrays."""
