"""The seller, the buyer and the feed. They reach the world only through the ports that they are handed."""
