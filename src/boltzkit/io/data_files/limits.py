"""How far a compressed file may expand, so that a small one cannot use up the memory."""

from pathlib import Path

# Real data of any size stays within the ratio, unless it is nearly constant.
ALWAYS_ALLOWED, MOST_EXPANSION = 2**30, 50


def size_limit(path: Path) -> int:
    return max(ALWAYS_ALLOWED, MOST_EXPANSION * path.stat().st_size)


def check_size(n_bytes: int, path: Path, fix: str) -> None:
    """Refuse a file whose content would take `n_bytes`, if that is over its limit."""
    if n_bytes > (limit := size_limit(path)):
        raise ValueError(
            f"The file expands to more than {limit / 2**20:,.0f} MiB. The limit is "
            f"{ALWAYS_ALLOWED / 2**20:,.0f} MiB, or {MOST_EXPANSION} times a file's size if that "
            f"is more. If the file is sound, {fix}."
        )
