"""One writer for each label format. Each takes photos one at a time, and keeps none."""
