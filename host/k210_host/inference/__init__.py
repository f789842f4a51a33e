"""Running a model on the PC."""
