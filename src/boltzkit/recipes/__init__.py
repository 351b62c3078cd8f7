"""Every choice that is made for the user. The packages below only compute."""
