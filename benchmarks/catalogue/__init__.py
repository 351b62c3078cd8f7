"""The jobs that `features.py` times. Each is a name, our function, and the peers'."""
