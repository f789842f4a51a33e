"""Training detectors: targets, losses, augmentation and export."""
