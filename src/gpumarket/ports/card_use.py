"""Whether one reading shows the owner using a card. One reading decides nothing: `CardWatch` waits for more."""

from gpumarket.ports.rig import Reading, User

LOAD_PERCENT = 15
# Scrolling at a card's idle clock reads as a fair load. A game in a tab reads as more.
BROWSER_LOAD_PERCENT = 50
ENCODER_PERCENT = 5  # Streaming or recording barely shows as load.
MEMORY_MB = 2048  # A paused game or a loaded model leaves a renter only part of the card.
UNMETERED_MEMORY_MB = 512  # Where the driver gives no load for each process.
UNLISTED_MEMORY_MB = 1536  # Where it lists no processes. An idle Windows desktop holds about half of this.
# A job can starve a game of both load and memory, so beside one, a little of both counts.
STARVED_LOAD_PERCENT = 5
STARVED_MEMORY_MB = 256
# Of the whole card, where that stands in for a program's load. It includes the compositor's.
WHOLE_LOAD_PERCENT = 50
WHOLE_BROWSER_LOAD_PERCENT = 80

COMPOSITORS = frozenset(
    """x xorg xwayland gnome-shell mutter mutter-x11-frames kwin kwin_x11 kwin_wayland plasmashell ksmserver
    kscreenlocker_greet sddm-greeter sddm-greeter-qt6 cinnamon muffin marco xfwm4 budgie-wm gala compiz picom compton
    sway hyprland niri river wayfire labwc weston cosmic-comp cosmic-panel gamescope gamescope-wl""".split()
)
# And programs that are a browser inside.
BROWSERS = frozenset(
    """firefox firefox-bin firefox-esr librewolf zen chrome chromium chromium-browser brave msedge opera vivaldi-bin
    thunderbird electron steam steamwebhelper discord slack spotify code
    msedgewebview2 vivaldi ms-teams epicgameslauncher epicwebhelper battle.net eadesktop galaxyclient""".split()
)
# Terminals, editors and players draw with the card, and may hold as much of it as a starved game.
DESK_PROGRAMS = frozenset(
    """kitty alacritty ghostty wezterm-gui warp rio ptyxis kgx konsole cosmic-term zed zed-editor nautilus dolphin
    mpv vlc totem windowsterminal microsoft.media.player photos""".split()
)


def user_of(reading: Reading, has_job: bool, was_used: bool = False) -> str | None:
    """The name of whatever is using the card, apart from a job.

    What was enough to end a job is enough to keep the card, or it would end the next job too."""
    if reading.users is None:
        # The card's load is all there is. It cannot be told from a job's, and an idle card may read 100%.
        load, memory_mb = reading.gauges.load_percent or 0, reading.gauges.memory_used_mb or 0
        return (
            "a program" if not has_job and load >= LOAD_PERCENT and memory_mb >= UNLISTED_MEMORY_MB else None
        )
    suspects = [user for user in reading.users if user.name not in COMPOSITORS and (user.name or not has_job)]
    found = [user for user in suspects if _is_heavy(user) or ((has_job or was_used) and _is_starved(user))]
    others = [user for user in suspects if not _is_browser(user)]
    if not found and sum(user.load_percent or 0 for user in others) >= LOAD_PERCENT:
        found = others
    if not (found or has_job):
        found = [user for user in suspects if _may_be_behind(user, reading.gauges.load_percent or 0)]
    if not found:
        return None
    return max(found, key=lambda user: (user.load_percent or 0, user.memory_mb or 0)).name or "a program"


def is_calm(reading: Reading | None, limit_c: int) -> bool:
    """Whether it could change nothing about a card that is well, unused and without a job."""
    if reading is None or reading.error or not any(gauge is not None for gauge in reading.gauges):
        return False
    return (reading.gauges.temperature_c or 0) <= limit_c and user_of(reading, False) is None


def _is_browser(user: User) -> bool:
    return user.is_browser or user.name in BROWSERS


def _may_be_a_game(user: User) -> bool:
    return user.name not in DESK_PROGRAMS and (user.memory_mb or 0) >= STARVED_MEMORY_MB


def _is_starved(user: User) -> bool:
    return _may_be_a_game(user) and not _is_browser(user) and (user.load_percent or 0) >= STARVED_LOAD_PERCENT


def _may_be_behind(user: User, whole_percent: int) -> bool:
    least = WHOLE_BROWSER_LOAD_PERCENT if _is_browser(user) else WHOLE_LOAD_PERCENT
    return user.load_percent is None and _may_be_a_game(user) and whole_percent >= least


def _is_heavy(user: User) -> bool:
    if (user.encoder_percent or 0) >= ENCODER_PERCENT:
        return True
    if _is_browser(user):
        return (user.load_percent or 0) >= BROWSER_LOAD_PERCENT
    return (user.memory_mb or 0) >= (UNMETERED_MEMORY_MB if user.load_percent is None else MEMORY_MB)
