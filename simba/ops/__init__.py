"""The network's operations: a plain reference beside each fast kernel."""
