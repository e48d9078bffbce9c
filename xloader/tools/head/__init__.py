"""`xloader head`: a dataset's first rows, and a contact sheet of their images."""
