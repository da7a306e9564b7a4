"""Fills a video store, whose shards cannot be laid out until their packets are known."""
