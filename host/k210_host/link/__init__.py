"""Transport to a board: port, reset, ISP and REPL."""
