"""A module for each dataset, and readers for the formats that they are published in."""
