"""`xloader inspect`: what a dataset is, what to mind when training on it, and code that reads it."""
