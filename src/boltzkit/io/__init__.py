"""Files: data in many formats, and models."""
