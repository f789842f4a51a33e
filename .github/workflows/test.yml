# This workflow has been checked with actionlint, and has never run.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, tests: tests/host tests/tools }
          - { os: macos-latest, tests: tests/host tests/tools }
          - { os: ubuntu-latest, tests: tests }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: The demo, as the README gives it
        run: python run.py demo
      # Tests that need the reference data, MicroPython, Chromium or Mosquitto skip where those are absent.
      - name: The tests
        run: python run.py test ${{ matrix.tests }}
