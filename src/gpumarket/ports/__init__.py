"""What a node needs from the world. The daemon hands it real adapters, and the simulator its own."""
