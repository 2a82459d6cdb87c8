"""Simulates a province of checkpoint passes. All modules draw from one random generator, so call order matters."""
