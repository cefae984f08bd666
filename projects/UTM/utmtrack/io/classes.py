"""Looks up classes by name."""

import difflib
from collections.abc import Iterable, Sequence

from ..errors import InputError


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return " (did you mean 'x'?)" for the closest of `known_names`, or "" if none is close."""
    names = {known.lower(): known for known in known_names}
    matches = difflib.get_close_matches(name.lower(), names, n=1)
    return f" (did you mean {names[matches[0]]!r}?)" if matches else ""


def select_classes(requested: Sequence[str], names: Sequence[str], owner: str) -> list[int] | None:
    """
    Return the indices in `names` of the `requested` names, ignoring case, or None for ["all"].
    A number that is not a name is an index. `owner` is the detector or file that has `names`, for
    the error message.
    """
    lowercase_names = [name.lower() for name in names]
    known = set(names)
    aliases = {str(i): name for i, name in enumerate(lowercase_names) if str(i) not in known}
    requested = [name.strip().lower() for name in requested]
    requested = [aliases.get(name, name) for name in requested]
    if requested == ["all"]:
        return None
    for name in requested:
        if name not in lowercase_names:
            raise InputError(
                f"{owner} has no class {name!r}{suggest_name(name, names)}; "
                f"it has: {', '.join(dict.fromkeys(names))}"
            )
    return [index for index, name in enumerate(lowercase_names) if name in requested]
