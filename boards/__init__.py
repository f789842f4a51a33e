"""One TOML file for each supported board."""
