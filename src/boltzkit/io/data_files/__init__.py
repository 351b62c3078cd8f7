"""Read and write tables, arrays and alignments, in the format that the extension names."""

from .formats import check_format, format_ending, read, write

__all__ = ["check_format", "format_ending", "read", "write"]
