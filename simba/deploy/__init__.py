"""Using a trained model: scoring, evaluation and export."""
