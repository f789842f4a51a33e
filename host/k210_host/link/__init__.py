"""Everything that talks to a board: port, reset, ISP, REPL and flashing."""
