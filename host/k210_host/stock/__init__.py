"""What is in stock: the store of events, and its CSV mirror."""
