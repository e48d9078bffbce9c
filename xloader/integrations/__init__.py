"""What one trainer needs beyond a plain loader."""
