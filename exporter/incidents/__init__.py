"""On a fault: gather evidence, and tell a person."""
