"""The unwind table of a function: its one form, what produces it, and where it is kept."""
