"""Users' data in memory: column types, their codes and unit states, and batches."""
