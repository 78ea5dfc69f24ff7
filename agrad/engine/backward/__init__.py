"""What a call computes: its plan, and the gradients that flow through that."""
