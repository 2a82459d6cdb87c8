"""Dataset generators. Each module is a program whose output is determined by its arguments and seed."""
