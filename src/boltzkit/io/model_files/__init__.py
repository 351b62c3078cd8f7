"""Model files: the container, the records in it, and the migrations of older formats."""
