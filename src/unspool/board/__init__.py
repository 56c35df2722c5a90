"""A machine that is reached through a shell, on which the agent records for us."""
