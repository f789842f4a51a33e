from pathlib import Path

BUNDLE_FOLDER = Path(__file__).with_name("bundle")
