"""Starting calls, and extending what they can go through."""
