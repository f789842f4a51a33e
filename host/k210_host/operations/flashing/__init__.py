"""The parts of a flash: its plan, the installer, and what lets it be undone or exported."""
