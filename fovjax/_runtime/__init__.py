"""What the library needs of its host: files, devices, memory, compiling and logging."""
