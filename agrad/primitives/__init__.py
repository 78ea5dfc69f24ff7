"""The machinery under every op: declaring one, what it saves, recording, and interpreters."""
