from hypothesis import settings

pytest_plugins = ["sim.fixture", "tests.support.daemons"]

# The same examples every time, and no verdict that depends on how busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
