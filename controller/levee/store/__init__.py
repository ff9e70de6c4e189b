"""The ledger: what Levee keeps on disk."""
