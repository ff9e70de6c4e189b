"""Errors that are meant to be shown to users."""


class SwitchError(Exception):
    """The switch cannot do what was asked; the message names the cause."""


class Unsupported(SwitchError):
    """The pipeline uses a feature that this target refuses; the message names it."""
