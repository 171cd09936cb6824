"""The differential sweep: cvkit against fits that it did not write, on generated hard data."""
