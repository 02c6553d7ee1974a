"""Describing and checking the fields of a model's config. Each error names the setting."""

from dataclasses import field
from typing import TypeVar

Value = TypeVar("Value")


def setting(default: Value, meaning: str) -> Value:
    """Declare a dataclass field with a default, and the description that `vqa settings` prints."""
    return field(default=default, metadata={"meaning": meaning})


def require(condition: bool, problem: str) -> None:
    """Raise a ValueError with the message `problem` unless the condition holds."""
    if not condition:
        raise ValueError(problem)


def require_at_least(config: object, minimum: float, *names: str) -> None:
    """Raise a ValueError if any of the named fields of `config` is below the minimum."""
    for name in names:
        require(getattr(config, name) >= minimum, f"{name} must be at least {minimum}")


def require_share(config: object, *names: str) -> None:
    """Raise a ValueError unless each of the named fields of `config` is a fraction in [0, 1)."""
    for name in names:
        require(0 <= getattr(config, name) < 1, f"{name} must be at least 0 and below 1")
