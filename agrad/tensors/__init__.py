"""`Tensor`: its methods by family, and how NumPy's functions reach our ops."""
