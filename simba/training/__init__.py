"""Trains one stream, from batches to weights."""
