"""The SYN proxy paper's comparison: each defence against SYN floods of rising rates."""
