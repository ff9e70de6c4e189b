"""The reference switch: the P4 core on BMv2."""
