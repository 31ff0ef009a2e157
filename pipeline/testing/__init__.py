"""`pytest --emulate`: a library's own GPU tests, on the emulator."""
