"""What one framework needs beyond a plain loader. `probes.py` lists what that takes from inside the frameworks."""
