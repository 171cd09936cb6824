"""The compiled search. Importing anything here imports numba."""
