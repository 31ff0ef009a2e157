"""A GPU and the emulator behind one interface, with the harness and the workers that drive them."""
