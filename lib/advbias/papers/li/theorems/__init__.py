"""The checks of Li et al.'s statements that several notebooks use. Each of the others stands in its notebook."""
