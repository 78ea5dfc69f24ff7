"""How a call's gradients reach `.grad`: all at once, and summed in a fixed order."""
