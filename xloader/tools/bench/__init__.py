"""`xloader bench`: xloader beside the native way of reading the same files, into each framework."""
