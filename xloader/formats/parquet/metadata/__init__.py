"""What the footers say: schemas, row groups, column chunks and statistics."""
