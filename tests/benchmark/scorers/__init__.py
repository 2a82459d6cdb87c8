"""Scorers. Each module is a program that compares a result table with the ground truth of a generator."""
