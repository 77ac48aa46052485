"""What every role uses: the lease journal, rate limits, known peers, fault isolation, and the account at a hub."""
