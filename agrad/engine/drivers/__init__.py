"""When and where work runs: on a loop, on the calling thread, or in the pool."""
