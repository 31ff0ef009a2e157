"""Running CUDA source on the CPU: include/ is compiled into each kernel, and runtime/ runs it."""
