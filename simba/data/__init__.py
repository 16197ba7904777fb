"""Layouts, readers, the store of clips, and sampling. Free of torch."""
