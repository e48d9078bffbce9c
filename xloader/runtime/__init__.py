"""The process around a loader: its threads, child processes, cores, and rank in a distributed job."""
