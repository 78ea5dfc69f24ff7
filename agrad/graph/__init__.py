"""What a forward pass leaves behind: values, nodes, and the leaves that collect gradients."""
