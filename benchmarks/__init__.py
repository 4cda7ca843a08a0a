"""Timing the library beside its peers, each in a process of its own. The notebook is speed.py."""
