"""Describing and checking the fields of a model's config. Each error names the setting."""

from dataclasses import field
from typing import Any


def setting(default: Any, meaning: str) -> Any:
    """A field of a config. `vqa settings` prints its meaning."""
    return field(default=default, metadata={"meaning": meaning})


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_at_least(config: object, least: float, *names: str) -> None:
    for name in names:
        require(getattr(config, name) >= least, f"{name} must be at least {least}")


def require_share(config: object, *names: str) -> None:
    for name in names:
        require(0 <= getattr(config, name) < 1, f"{name} must be from 0 to below 1")
