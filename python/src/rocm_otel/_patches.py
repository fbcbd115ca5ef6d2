"""Replaces attributes of other packages, and puts them back."""

from __future__ import annotations

from typing import Any

_INHERITED = object()


class Patches:
    """A set of replacements that are undone together."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, str, object, object]] = []

    def set(self, owner: Any, name: str, replacement: object) -> None:
        original = vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)
        self._made.append((owner, name, original, replacement))

    def undo(self) -> None:
        """Leaves a replacement that another package has wrapped since, so as not to remove its wrapper."""
        while self._made:
            owner, name, original, replacement = self._made.pop()
            if vars(owner).get(name) is not replacement:
                continue
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
