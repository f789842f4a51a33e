"""A K210 board in software, reached only as a serial port. docs/virtual-board.md says what it models."""
