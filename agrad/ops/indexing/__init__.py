"""Ops that pick, place and order elements."""
