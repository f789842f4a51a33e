"""Files that the host sends to the REPL, and never stores on the board."""
