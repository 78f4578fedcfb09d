"""Refusing at once the work that the machine's memory cannot hold."""

from linmod.errors import DataError

_ALWAYS_FITS = 2**28
"""Below 256 MB the question is not asked, so that a small fit pays nothing for it."""


def available_bytes() -> int:
    """What the machine has free, or what is left under the process's own limit if that is less."""
    import psutil

    available: int = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            return int(min(available, max(0, limit - process.memory_info().vms)))
    return available


def check_memory(bytes_needed: float, what: str, remedy: str) -> None:
    if bytes_needed > _ALWAYS_FITS and bytes_needed > (available := available_bytes()):
        sizes = f"about {bytes_needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free"
        raise DataError(f"{what} needs {sizes}. {remedy}")
