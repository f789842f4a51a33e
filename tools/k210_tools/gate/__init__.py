"""The release gate: FP32, the simulator and the board must agree, and both scenes must pass."""
