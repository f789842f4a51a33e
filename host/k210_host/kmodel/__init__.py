"""The kmodel file format, its structure checker and the KPU simulator. docs/internals/compiler.md describes them."""
