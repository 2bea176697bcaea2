"""What users stored with the first release."""
