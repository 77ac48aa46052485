"""Settings, wiring adapters to ports, starting and stopping, and the demo."""
