"""The kmodel file format, its structure checker and the KPU simulator. docs/compiler.md describes them."""
