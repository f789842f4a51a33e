"""The stand-in: an imitation of MaixPy that needs no download, and runs the board's scripts in a child process."""
