"""The files that run on the board. The host imports the pure ones to replay and tune."""
