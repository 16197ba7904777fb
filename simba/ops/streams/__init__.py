"""Derives a stream from joint positions."""

from simba.ops.streams.reference import derive_stream

__all__ = ["derive_stream"]
