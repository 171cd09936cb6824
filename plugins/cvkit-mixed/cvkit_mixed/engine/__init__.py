"""The numerical engine. It works on arrays, and fits a batch of ``m`` training sets at once.

Shapes, throughout: ``n`` rows; ``p`` fixed effects; ``Q`` random effects; ``G`` levels and ``q``
columns of one grouping factor. An array with a value per row is (n, m). Every other array has
the training sets first. A single fit is a batch of one.
"""
