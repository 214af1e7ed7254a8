"""Runs the local stack. It makes the Python environment, so it uses the standard library only."""


class LaunchError(Exception):
    """A failure whose message is all that the user needs."""
