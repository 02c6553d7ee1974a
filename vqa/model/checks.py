"""Checks on a model's config. Each error names the option."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_at_least(config: object, least: float, *names: str) -> None:
    for name in names:
        require(getattr(config, name) >= least, f"{name} must be at least {least}")


def require_share(config: object, *names: str) -> None:
    for name in names:
        require(0 <= getattr(config, name) < 1, f"{name} must be from 0 to below 1")
