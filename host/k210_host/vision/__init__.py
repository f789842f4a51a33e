"""Photos in and boxes out, the same way for training, evaluation and the virtual board."""
