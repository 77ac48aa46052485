"""Whether one reading shows the owner using a card. One reading decides nothing: `CardWatch` waits for more."""

from gpumarket.ports.rig import Reading, User

LOAD_PERCENT = 15
BROWSER_LOAD_PERCENT = (
    50  # Scrolling at a card's idle clock reads as a fair load. A game in a tab reads as more.
)
ENCODER_PERCENT = 5  # Streaming or recording barely shows as load.
MEMORY_MB = 2048  # A paused game or a loaded model leaves a renter only part of the card.
UNMETERED_MEMORY_MB = 512  # Where the driver gives no load for each process.
UNLISTED_MEMORY_MB = 1536  # Where it lists no processes. An idle Windows desktop holds about half of this.

COMPOSITORS = frozenset(
    """x xorg xwayland gnome-shell mutter mutter-x11-frames kwin kwin_x11 kwin_wayland plasmashell ksmserver
    kscreenlocker_greet sddm-greeter sddm-greeter-qt6 cinnamon muffin marco xfwm4 budgie-wm gala compiz picom compton
    sway hyprland niri river wayfire labwc weston cosmic-comp cosmic-panel gamescope gamescope-wl""".split()
)
# And programs that are a browser inside.
BROWSERS = frozenset(
    """firefox firefox-bin firefox-esr librewolf zen chrome chromium chromium-browser brave msedge opera vivaldi-bin
    thunderbird electron steam steamwebhelper discord slack spotify code""".split()
)


def user_of(reading: Reading, has_job: bool) -> str | None:
    """The name of whatever is using the card, apart from a job."""
    if reading.users is None:
        # The card's load is all there is. It cannot be told from a job's, and an idle card may read 100%.
        load, memory_mb = reading.gauges.load_percent or 0, reading.gauges.memory_used_mb or 0
        return (
            "a program" if not has_job and load >= LOAD_PERCENT and memory_mb >= UNLISTED_MEMORY_MB else None
        )
    suspects = [user for user in reading.users if user.name not in COMPOSITORS and (user.name or not has_job)]
    found = [user for user in suspects if _is_heavy(user)]
    others = [user for user in suspects if user.name not in BROWSERS]
    if not found and sum(user.load_percent or 0 for user in others) >= LOAD_PERCENT:
        found = others
    return max(found, key=lambda user: user.load_percent or 0).name or "a program" if found else None


def _is_heavy(user: User) -> bool:
    if (user.encoder_percent or 0) >= ENCODER_PERCENT:
        return True
    if user.name in BROWSERS:
        return (user.load_percent or 0) >= BROWSER_LOAD_PERCENT
    return (user.memory_mb or 0) >= (UNMETERED_MEMORY_MB if user.load_percent is None else MEMORY_MB)
