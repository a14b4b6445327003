"""How much of the machine this process may use."""


def usable_cores() -> int:
    """The processors that its affinity and its container's quota allow, and at least 1."""
    from joblib import cpu_count  # slow to import, and most commands never ask

    return int(cpu_count())
