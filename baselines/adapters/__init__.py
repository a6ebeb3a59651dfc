"""The built-in adapters: a module for a small one, a package for a large one."""
