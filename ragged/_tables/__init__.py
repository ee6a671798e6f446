"""Long tables to rows and back: grouping by a key, looking values up, and putting them back."""
