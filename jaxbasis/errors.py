"""The error and the warning that are meant for users."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """A fit reached its limit of steps or draws before it converged. Its result has `converged` False."""


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first `limit` names for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + suffix
