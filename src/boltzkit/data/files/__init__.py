"""Read and write tables, arrays and alignments, in the format that the extension names."""

from boltzkit.data.files.formats import check_format, read, write

__all__ = ["check_format", "read", "write"]
