"""The differentiable operations, one module per family. `declare` shows how to add one."""
