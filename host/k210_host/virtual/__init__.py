"""A K210 board in software, reached only as a serial port. See docs/internals/emulator.md."""
