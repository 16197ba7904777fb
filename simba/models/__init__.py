"""The network, readable against the paper."""
