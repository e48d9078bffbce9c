"""`xloader check`: reads every row, and lists all that is damaged or missing."""
