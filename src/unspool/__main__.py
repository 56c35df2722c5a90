from unspool.cli import run

run()
