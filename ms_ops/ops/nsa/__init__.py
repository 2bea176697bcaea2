"""NSA compression: weighted sums over sliding windows of packed sequences."""
