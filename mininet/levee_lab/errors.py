"""The lab's one error type."""


class LabError(Exception):
    """A failure whose message is meant for the user."""
