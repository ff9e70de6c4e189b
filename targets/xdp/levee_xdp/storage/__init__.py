"""Where a pipeline keeps its state: flat memory that eBPF and Python both address directly."""

from levee_xdp.storage.layout import Layout, is_stored

__all__ = ["Layout", "is_stored"]
