"""Costly results: the store that keeps them, the grid that asks for them, and the machines that compute them."""
