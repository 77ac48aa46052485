"""A buyer's folder as a real job finds it, and its results as they come home."""

import pytest


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_job_gets_what_was_not_left_out_with_its_modes_and_links(pair, tmp_path, is_elsewhere):
    (project := tmp_path / "project").mkdir()
    for name in ("key", ".env", "a.log", "b.bin", "c.bin"):
        (project / name).touch(0o600)
    (project / ".gitignore").write_text("*.log\n")
    (project / ".gpumarketignore").write_text("*.bin\n")
    (project / "link").symlink_to(project / "key")
    options = (
        "--in",
        project,
        "--out",
        tmp_path / "out",
        "--gitignore",
        "--exclude",
        ".env",
        "--exclude",
        "!c.bin",
    )
    script = "ls -A; readlink link; stat -c %a key; umask 077; touch /out/w; ln -s /out/w /out/best"
    address = pair.buyer.client.caller.address
    way = ("--token", address.token) if is_elsewhere else ()
    done = pair.buyer.run(*way, *pair.order(script, *options))
    assert done.stdout.split() == [".gitignore", ".gpumarketignore", "c.bin", "key", "link", "key", "600"]
    assert (str((tmp_path / "out/best").readlink()), (tmp_path / "out/w").stat().st_mode & 0o777) == (
        "w",
        0o600,
    )


def test_a_private_file_that_is_copied_into_a_running_job_is_its_users(pair, tmp_path):
    (tmp_path / "keys").mkdir(0o700)
    (tmp_path / "keys/key").touch(0o600)
    script = "cd /in; cat a/b/keys/key && touch a/x && stat -c %u:%a a/b/keys/key"
    job = pair.detach("sleep 600", "--user", "1234")
    pair.buyer.run("cp", tmp_path, f"{job['id']}:/in/a/b")
    assert pair.buyer.run("exec", job["id"], "--", "sh", "-c", script).stdout == "1234:600\n"
    pair.buyer.run("stop", job["id"])
