"""unspool-agent, the program that runs on a board: its source in c/, and building it."""
