"""What every layer may use: errors, files, stored formats, names and the flash map."""
