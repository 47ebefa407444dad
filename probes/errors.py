"""The error that the command line shows without a traceback."""


class InputError(ValueError):
    """A mistake in what the user gave: a file, a model name or an option."""
