"""Working with no network: writing a bundle for a USB stick, and checking a computer.

run.py imports `manifest` and `checking` before anything is installed, so they import only the standard library.
"""
