"""Lowers p4c's BMv2 JSON to C for eBPF. What it does not cover, it refuses by name."""

from levee_xdp.lowering.program import lower

__all__ = ["lower"]
