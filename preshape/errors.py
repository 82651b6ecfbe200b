"""What the library raises and warns."""


class InputError(ValueError):
    """The data or an option cannot be used; the message names the file, the specimen and the cause."""


class DataWarning(UserWarning):
    """The data were used, but something about them deserves a look."""


class ConvergenceWarning(UserWarning):
    """A fit reached its cap before its diagnostics were good."""
