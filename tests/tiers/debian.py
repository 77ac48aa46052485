"""Debian systems for the tiers, each built once and cached."""

import hashlib
import inspect
import shutil
import subprocess
from pathlib import Path

import platformdirs

REPOSITORY = Path(__file__).parents[2]
CACHE = platformdirs.user_cache_path("gpumarket-tests")
# What a project's Dockerfile would end with.
PROJECT_IMAGE = ["ENV PATH=/usr/bin", "USER app", "WORKDIR /app", 'CMD ["python3", "hello.py"]']


def cached(name, build, *recipe):
    """The folder that `build` fills. It is built again when that function or the recipe changes."""
    folder = (
        CACHE / f"{name}-{hashlib.sha256(repr((inspect.getsource(build), recipe)).encode()).hexdigest()[:12]}"
    )
    if not folder.exists():
        for old in CACHE.glob(f"{name}-*"):
            shutil.rmtree(old)
        (draft := CACHE / f"{name}-draft").mkdir(parents=True)
        build(draft)
        draft.rename(folder)
    return folder


def bootstrap(suite, archive, packages, *hooks):
    options = ["--variant=apt", f"--include={packages}", *(f"--customize-hook={hook}" for hook in hooks)]
    run("mmdebstrap", "--quiet", *options, suite, archive)


def project_image(suite, archive, *hooks):
    """With Python, a user `app` that owns /app, and in /srv/debs an apt repository that needs no network."""
    bootstrap(
        suite,
        archive,
        "python3 passwd",
        'chroot "$1" useradd --create-home app && mkdir "$1"/app "$1"/srv/debs',
        """echo 'import os; open("seen", "w"); print("hello from", os.getcwd())' >"$1"/app/hello.py""",
        'chroot "$1" chown -R app /app',
        'chroot "$1" sh -c "cd /srv/debs && apt-get -qq download hello python3-pip-whl"',
        'chroot "$1" apt-cache show --no-all-versions hello python3-pip-whl'
        ' | sed "s,^Filename: .*/,Filename: ./," >"$1"/srv/debs/Packages',
        'echo "deb [trusted=yes] file:/srv/debs ./" >"$1"/etc/apt/sources.list',
        *hooks,
        'rm -r "$1"/usr/share/doc "$1"/usr/share/locale "$1"/usr/share/man',
    )


def require(**packages):
    """Each program, with the Debian package that has it."""
    if missing := [
        package for program, package in packages.items() if not shutil.which(program.replace("__", "-"))
    ]:
        raise RuntimeError(f"This tier needs more programs. On Debian: sudo apt install {' '.join(missing)}")


def run(*command, cwd=None):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True, timeout=3600)
    assert not done.returncode, f"{command[:3]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
