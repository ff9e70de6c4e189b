"""The Linux switch: the P4 core lowered to eBPF, behind a P4Runtime server."""
