def use_huge_pages() -> None:
    """For the rest of the process. Only a command may do this, as the library is a guest."""
