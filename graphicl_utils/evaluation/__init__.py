"""What results mean: statistics, figures, and the paper's own numbers to set them beside."""
