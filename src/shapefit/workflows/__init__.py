"""What is built from several fits: the choice among models, and groups."""
