"""Compiling several candidates in one translation unit, wherever that can't change what users get."""
