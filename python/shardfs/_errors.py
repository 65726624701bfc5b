"""The exception that no built-in one stands for."""


class UsageError(OSError, ValueError):
    """An option, an argument or a view's definition is wrong. `filename` says which."""
