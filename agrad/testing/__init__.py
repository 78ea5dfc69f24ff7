"""Tools for the tests of code that uses agrad. None of these needs pytest."""

from agrad.diagnostics.scopes import shuffled
from agrad.testing.checks import gradcheck, gradcheck_sync, gradgradcheck, gradgradcheck_sync

__all__ = ["gradcheck", "gradcheck_sync", "gradgradcheck", "gradgradcheck_sync", "shuffled"]
