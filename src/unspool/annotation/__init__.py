"""A function's instructions and source, with what each costs."""
