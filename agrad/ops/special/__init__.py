"""SciPy's special functions. Only this family imports SciPy."""
