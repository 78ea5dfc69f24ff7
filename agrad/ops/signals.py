"""Signals."""

__all__: list[str] = []
