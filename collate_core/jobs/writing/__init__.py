"""From a listing to staged shards and their records."""
