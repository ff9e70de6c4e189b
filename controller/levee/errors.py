"""The one error that users see as a message instead of a traceback."""


class LeveeError(Exception):
    """Says what is wrong and, where there is one, the fix."""
