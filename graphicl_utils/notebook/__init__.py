"""What the notebooks show: widgets, the lessons' set-up and the workshop's exercises."""
