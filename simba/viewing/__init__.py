"""What people look at: animations, the report, and a model's description."""
