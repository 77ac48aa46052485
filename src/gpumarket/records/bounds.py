"""Bounds that both the protocol and the API state. It imports little, so that every command can start with it."""

from gpumarket.records.units import DAY_MS

MAX_TERM_MS = 10 * 365 * DAY_MS
MAX_CARDS = 1024  # In one offer.
MAX_QUOTA = 1_000_000  # Of cards, for a token or a member.
MAX_ALLOWED = 32  # Keys that one offer names.
MAX_PATTERNS = 32  # Of images.
MAX_NOTICE_MS = 600_000
MAX_NODES = 32  # In a group.
MAX_PORTS = 16
MAX_LINK_BPS = 10**9  # The most that a group can ask of its links. A short test cannot show more.
MAX_NOTE = 200  # Characters, in a withdrawal's note and in the reply to it.
# A job may listen on every address, so the other ranks cannot have the same port there. These are past the
# range from which Linux picks ports.
FIRST_LINK_PORT = 61_000

INTERCONNECTS = ("nvlink", "nvswitch", "infinity-fabric", "pcie", "none")
ACCESS_MODES = ("passthrough", "mig", "vgpu", "shared")
TOKEN_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
FILTERS = ("exclude", "gitignore")  # The fields of an order that leave files out of its inputs.
OVERRIDES = ("workdir", "entrypoint", "user")  # Of a job. An older seller would ignore them in silence.
NEED_TREES = ("data", "volumes", "secrets", "setup", "send_image", "idle_ms")  # And these too.
# That one named token has staged. The owner may fill the disk, up to the reserve.
MAX_TOKEN_BYTES = 32 * 2**30
RESERVE_BYTES = 2**30  # Left free, for the database.
