"""The derivatives, in a folder for each family. `primitives.op` shows how to declare one."""
