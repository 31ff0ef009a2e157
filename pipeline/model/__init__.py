"""The two TOML files, schemas and architectures, validated once into frozen data."""
