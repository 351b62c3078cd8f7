"""Users' data: column types, their encoding as units, and files."""
