"""Starts the k210-host recogniser at power-up."""

import k210_app

k210_app.run()
