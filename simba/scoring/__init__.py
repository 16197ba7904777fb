"""A loaded model: its runtimes, its metrics and its timeline."""
