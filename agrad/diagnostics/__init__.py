"""Seeing what the engine does: traces, debug mode, pictures."""
