"""Contractions."""

__all__: list[str] = []
