"""`vmap`: running a function that is written for one example on many at once."""
