# shellcheck shell=sh
# What ./install and ./run share: finding uv and a Python, and filling an environment with no root and no compiler.
# They source it in the checkout, and call `prepare` first.

UV_VERSION=0.13.15

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# With the end of what the tools said.
fail_with_log() {
    tail -n 20 "$log" >&2
    fail "" "$@" "All that was said is in $log."
}

# On a system that has none, uv would refuse to run, so there it keeps its own.
use_system_certificates() {
    for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem \
        /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
        # The second is the first's name in older releases of uv.
        [ ! -s "$bundle" ] || export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}" UV_NATIVE_TLS="${UV_NATIVE_TLS:-1}"
    done
}

# Sets $uv and $log.
prepare() {
    [ -n "${XDG_CACHE_HOME:-${HOME:-}}" ] || fail "HOME is not set. Set it to your home folder."
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpumarket
    log=$1
    { mkdir -p "$(dirname "$log")" && true >"$log"; } || fail "Cannot write to $(dirname "$log")."
    use_system_certificates
    for uv in uv "$cache/uv-$UV_VERSION"; do
        if "$uv" --version >/dev/null 2>&1; then return; fi
    done
    mkdir -p "$cache" || fail "Cannot write to $cache."
    scratch=$(mktemp -d "$cache/uv-download.XXXXXX")
    fetch_uv || true
    rm -rf "$scratch"
    "$uv" --version >/dev/null 2>&1 || fail_with_log \
        "Could not get uv, which installs the dependencies. That takes a Python with pip, and a way to PyPI." \
        "Check the network, or do one of these, and run this again:" \
        "  Debian, Ubuntu:  sudo apt update && sudo apt install python3-venv" \
        "  Fedora:          sudo dnf install uv" \
        "  Arch:            sudo pacman -S uv" \
        "  With no root:    curl -LsSf https://astral.sh/uv/install.sh | sh"
}

# Every Python 3 that runs, one a line, the likeliest first.
pythons() {
    for candidate in "${PYTHON:-python3}" python3 python3.13 python3.12 python3.11 python /usr/bin/python3 \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/*/bin/python3; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3,))' 2>/dev/null; then
            printf '%s\n' "$candidate"
        fi
    done
}

fetch_uv() {
    pythons >"$scratch/pythons"
    for way in own_pip bundled_pip debians_pip; do
        while read -r any <&3; do
            # A pip that is there but cannot download would fail in each of the other ways too, as slowly.
            if "$way" "$any" >>"$log" 2>&1; then
                download_uv >>"$log" 2>&1
                return
            fi
        done 3<"$scratch/pythons"
    done
}

# Each of these three succeeds if it has made `pip` work.
own_pip() {
    pip_python=$1 pip_path=
    pip_is_recent
}

bundled_pip() {
    pip_python=$scratch/venv/bin/python pip_path=
    "$1" -c 'import ensurepip' && "$1" -m venv --clear "$scratch/venv" && pip_is_recent
}

# Debian and Ubuntu ship Python with neither pip nor ensurepip, but any user may download and unpack a package.
debians_pip() {
    [ -d "$scratch/deb" ] ||
        (cd "$scratch" && mkdir deb && apt-get download python3-pip-whl && dpkg-deb -x python3-pip-whl*.deb deb) ||
        return
    pip_python=$1
    for pip_path in "$scratch"/deb/usr/share/python-wheels/pip-*.whl; do :; done
    pip_is_recent
}

pip() {
    PYTHONPATH=$pip_path PIP_REQUIRE_VIRTUALENV=false PIP_DISABLE_PIP_VERSION_CHECK=1 "$pip_python" -m pip "$@"
}

# An older one does not know the kind of wheel that uv comes in.
pip_is_recent() {
    pip --version | grep -Eq '^pip ([2-9][0-9]|[0-9]{3})'
}

download_uv() {
    pip download --no-deps --only-binary :all: --python-version 3.11 --dest "$scratch" "uv==$UV_VERSION" &&
        "$pip_python" -m zipfile -e "$scratch"/uv-*.whl "$scratch/wheel" &&
        chmod +x "$scratch"/wheel/uv-*.data/scripts/uv &&
        mv "$scratch"/wheel/uv-*.data/scripts/uv "$uv"
}

# Sets $python if this one will do. That is the real program, so that no shim or environment has to last.
suits() {
    python=$("$1" -c '
import ctypes, os, sqlite3, ssl, sys, sysconfig
if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
if not (3, 11) <= sys.version_info < (3, 14):
    sys.exit(1)
print(os.path.realpath(sys._base_executable))' 2>/dev/null)
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        suits "$PYTHON" ||
            fail "PYTHON is $PYTHON, which is not CPython 3.11, 3.12 or 3.13 with ssl, sqlite3 and ctypes." \
                "Name another, or unset it to have one found."
        return
    fi
    if suits python3; then return; fi
    while read -r found; do
        if suits "$found"; then return; fi
    done <<EOF
$(pythons)
$("$uv" python find --system '>=3.11,<3.14' 2>>"$log")
EOF
    echo "This machine has no Python 3.11, 3.12 or 3.13, so uv downloads one." >&2
    if UV_PYTHON_INSTALL_BIN=0 "$uv" python install 3.13 >>"$log" 2>&1 &&
        suits "$("$uv" python find --system 3.13 2>>"$log")"; then return; fi
    fail_with_log "gpumarket needs Python 3.11, 3.12 or 3.13, and uv could not download one from github.com." \
        "Install one, and run this again. If it is not on PATH, name it in PYTHON." \
        "  Fedora:         sudo dnf install python3.13" \
        "  Ubuntu 22.04:   sudo add-apt-repository ppa:deadsnakes/ppa && sudo apt install python3.13" \
        "  Anywhere:       pyenv install 3.13"
}

make_environment() {
    find_python
    "$uv" venv --python "$python" "$1" >>"$log" 2>&1 || fail_with_log "Could not make an environment in $1."
}

# uv does not read pip's settings. Unless its own say where packages come from, this prints pip's as requirements.
pip_sources() {
    [ -z "${UV_CONFIG_FILE:-}${UV_DEFAULT_INDEX:-}${UV_INDEX:-}${UV_INDEX_URL:-}${UV_FIND_LINKS:-}" ] || return 0
    "$1" - <<'PYTHON'
import configparser, os, re
from pathlib import Path

home = Path(os.path.expanduser("~"))
user = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
system = [*map(Path, (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")), Path("/etc")]
for path in (folder / "uv/uv.toml" for folder in (*system, user)):
    if os.access(path, os.R_OK) and re.search(r"(?m)^[^#\n]*(index|find-links)", path.read_text()):
        raise SystemExit
files = [*(folder / "pip/pip.conf" for folder in system[:-1]), "/etc/pip.conf", home / ".pip/pip.conf"]
files += [user / "pip/pip.conf", os.environ.get("PIP_CONFIG_FILE", "")]
config = configparser.RawConfigParser()
config.read([] if files[-1] == os.devnull else files)
given = [pair for section in ("global", "install") if section in config for pair in config.items(section)]
given += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
settings = {name.lower().replace("_", "-"): value for name, value in given}
offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
print("--no-index" if offline else "")
for name in ["find-links"] if offline else ["find-links", "index-url", "extra-index-url"]:
    for place in settings.get(name, "").split():
        local = re.sub("^file:(//)?", "", os.path.expanduser(place))
        if "://" in local:
            print(f"--{name} {place}")
        elif os.path.exists(local):  # pip passes over one that is missing, and uv would stop.
            print(f"--{name} {Path(local).absolute().as_uri()}")
PYTHON
}

# fill_environment FOLDER REQUIREMENT...
fill_environment() {
    environment=$1
    shift
    sources=$(pip_sources "$environment/bin/python" 2>>"$log") || fail_with_log "Could not read pip's settings."
    # pip looks in all of its indexes for a version, and uv only in the first that has the name.
    case $sources in *--extra-index-url*) set -- --index-strategy unsafe-best-match "$@" ;; esac
    # Otherwise Python caches each module as it is first used.
    [ -z "${PYTHONDONTWRITEBYTECODE:-}" ] || set -- --compile-bytecode "$@"
    if printf '%s\n' "$sources" | "$uv" pip install --python "$environment/bin/python" --requirement - \
        --constraint constraints.txt --override overrides.txt --reinstall-package gpumarket "$@" >>"$log" 2>&1
    then return; fi
    if grep -q 'Failed to .*build .fastecdsa' "$log"; then
        fail_with_log "fastecdsa has no wheel for $(uname -m), and could not be compiled. Install these, and run this again:" \
            "  Debian, Ubuntu:  sudo apt install build-essential libgmp-dev python3-dev" \
            "  Fedora:          sudo dnf install gcc gmp-devel python3-devel" \
            "  Arch:            sudo pacman -S base-devel gmp"
    fi
    fail_with_log "Could not install the packages."
}
