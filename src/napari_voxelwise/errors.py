"""The errors that users are meant to see."""


class InputError(ValueError):
    """Input that cannot be used. The message is one or two plain sentences naming the cause."""


def explain(error: InputError | OSError) -> str:
    """Word an error for a user: no class name and no error number."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    return str(error)
