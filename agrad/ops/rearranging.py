"""Rearranging."""

__all__: list[str] = []
