"""The scikit-learn classes: arguments in, fitted attributes out."""
