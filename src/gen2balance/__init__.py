"""Long-tailed video classification with generated clips."""
